"""Accuracy, with a class for each kind of result."""

from collections.abc import Sequence

from trtdsl.validation.datasets.dataset import Dataset
from trtdsl.validation.metrics.average_precision import AveragePrecision
from trtdsl.validation.metrics.metric import Metric
from trtdsl.validation.metrics.overlap import Overlap
from trtdsl.validation.metrics.top_k import TopK

TASKS = ("semantic", "classify", "detect", "segment", "pose")


def metric_for(task: str, names: Sequence[str], data: Dataset) -> Metric:
    if task == "semantic":
        return Overlap(names)
    if task == "classify":
        return TopK(names)
    masks = task == "segment" and (data.has_outlines or not data.is_labelled)
    return AveragePrecision(names, masks, as_ultralytics=data.is_yolo)
