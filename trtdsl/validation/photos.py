"""Validating on photos, with each model as a Predictor."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtdsl.arrays import Array
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, listing
from trtdsl.network import Network
from trtdsl.validation.contest import Contest, check_alike, no_metric
from trtdsl.validation.datasets import open_dataset
from trtdsl.validation.datasets.dataset import Sample
from trtdsl.validation.metrics import TASKS, metric_for
from trtdsl.validation.metrics.average_precision import CONFIDENT, confident
from trtdsl.validation.metrics.metric import Metric
from trtdsl.validation.rows import Row
from trtdsl.vision import Detections, Predictor, read_image
from trtdsl.vision.predictor import recipe_of
from trtdsl.vision.results import name_of

_FOR_MAP = {"score_threshold": 0.001, "multi_label": True, "candidates": 3840}
_SHARED = (*_FOR_MAP, "iou_threshold", "max_count", "by_class", "size", "fit", "fill")
_SHARED_BY_ALL = ("task", "mean", "std")


class Photos(Contest):
    unit, workers = "image", min(os.cpu_count() or 1, 8)

    def __init__(
        self,
        rows: Mapping[str, Row],
        settings: Mapping[str, Any],
        data: Path,
        labels: Path | None,
        split: str | None,
        ignore: int | None,
    ) -> None:
        predictors = {name: _predictor(row, settings) for name, row in rows.items()}
        recipes = {name: recipe_of(each) for name, each in predictors.items()}
        check_alike({name: (each.task, each.classes) for name, each in recipes.items()})
        self._recipe = recipe = next(iter(recipes.values()))
        if recipe.task not in TASKS:
            raise no_metric(recipe.task)
        self.runners = {k: functools.partial(_result, each) for k, each in predictors.items()}
        self.preprocessing = {name: each.preprocessing for name, each in recipes.items()}
        self.data = open_dataset(data, recipe, labels, split, ignore)
        self.names = [name_of(n, recipe.names or self.data.names) for n in range(recipe.classes)]

    def load(self, sample: Sample) -> tuple[Array, Sequence[int]]:
        rgb = read_image(sample.image, bits=self._recipe.bits)
        return rgb, rgb.shape[:2]

    def metric(self) -> Metric:
        return metric_for(self._recipe.task, self.names, self.data)

    def pictures(self, given: Array, labels: Any, results: Mapping[str, Any]) -> dict[str, Any]:
        shown = {k: confident(x) if isinstance(x, Detections) else x for k, x in results.items()}
        pictures = {} if labels is None else {"labels": self.metric().draw(given, labels)}
        return pictures | {name: result.draw() for name, result in shown.items()}

    def setting(self) -> Iterable[str]:
        recipe, data = self._recipe, self.data
        if recipe.head:
            kind = "Ultralytics' val with rect=False" if data.is_yolo else "COCO"
            nms = f", of scores above {recipe.score_threshold:g}" * (recipe.head != "retinanet")
            sure = f" Those above {CONFIDENT} stand in for labels." * (not data.is_labelled)
            yield f"mAP as in {kind}{nms}.{sure}"

    def notes(self, incomplete: int) -> Iterable[str]:
        recipe, data = self._recipe, self.data
        if incomplete:
            yield (
                f"In {incomplete} of the images, only the best {recipe.candidates:,} boxes took "
                "part in NMS, so the weakest detections may be missing."
            )
        if recipe.task == "segment" and data.is_yolo and data.has_outlines:
            yield "Masks are scored at full size. Ultralytics' val uses a quarter scale."
        if recipe.task == "pose":
            yield "Only the boxes are scored, not the keypoints."
        if recipe.task == "segment" and data.is_labelled and not data.has_outlines:
            yield "Only the boxes are scored, as not every label has an outline."
        is_adjustable = recipe.head not in (None, "retinanet")
        if is_adjustable and data.is_labelled and recipe.score_threshold > 0.01:
            yield "mAP is usually taken of scores above 0.001, and is lower at this threshold."


def _predictor(row: Row, settings: Mapping[str, Any]) -> Predictor:
    assert not isinstance(row.model, Path)
    if row.model.metadata.get("frames"):
        settings = {k: v for k, v in settings.items() if k in ("names", "bits")}
    return Predictor(row.model, **row.building, **settings)


def _result(predictor: Predictor, rgb: Array) -> Any:
    return predictor(rgb[..., ::-1] if recipe_of(predictor).bgr else rgb)


def settings_for(
    model: Network | Engine,
    others: Sequence[Network | Engine],
    options: Mapping[str, Any],
    fit: str,
) -> dict[str, Any]:
    """A model that takes frames has its settings built in, so the rest get those too.

    `fit` is for a detector that would otherwise trim its canvas, and so need many engines.
    """
    if "classes" in options and "head" not in options:
        raise TrtDslError("Every class is scored, each by itself too. Leave out classes.")
    head = model.metadata.get("head")
    is_adjustable = head not in (None, "retinanet")
    settings: dict[str, Any] = {}
    if is_adjustable:
        is_stretched = model.metadata.get("fit") == "stretch"
        settings = _FOR_MAP | {"fit": "stretch" if is_stretched else fit}
    for framed in (each.metadata for each in (*others[::-1], model) if each.metadata.get("frames")):
        if fixed := sorted(options.keys() - {"names", "bits"}):
            raise TrtDslError(
                f"A model that takes frames has its options built in. Leave out {listing(fixed)}."
            )
        keys = (*_SHARED_BY_ALL, *(_SHARED if is_adjustable else ("size", "threshold")))
        settings |= {k: framed.get(k) for k in keys if head != "retinanet"}
        settings |= {"fit": "letterbox"} if settings.get("fit") == "trimmed" else {}
    return settings | dict(options)
