"""Validating on scientific files, which the models get with their own values."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trtdsl.arrays import Array
from trtdsl.validation.contest import Contest, check_alike, no_metric
from trtdsl.validation.datasets.cases import case_dataset
from trtdsl.validation.datasets.dataset import Sample
from trtdsl.validation.datasets.masks import IGNORED
from trtdsl.validation.metrics.overlap import Overlap
from trtdsl.validation.rows import Row
from trtdsl.vision import drawing
from trtdsl.volumes.axes import Axes
from trtdsl.volumes.choice import FilePredictor, predictor_for

_SHARED = ("names", "mirror", "step")
"""What a results folder has in common with a network from one of its checkpoints."""


class Masked(NamedTuple):
    mask: Array
    """In the file's order of axes."""


class Volumes(Contest):
    unit, workers = "case", 2

    def __init__(
        self,
        rows: Mapping[str, Row],
        options: Mapping[str, Any],
        data: Path,
        labels: Path | None,
        split: str | None,
        ignore: int | None,
    ) -> None:
        has_folder = any(isinstance(row.model, Path) for row in rows.values())
        shared = {k: v for k, v in options.items() if k in _SHARED or not has_folder}
        predictors = {
            name: predictor_for(
                row.model, options if isinstance(row.model, Path) else shared, **row.building
            )
            for name, row in rows.items()
        }
        check_alike({name: (each.task, each.classes) for name, each in predictors.items()})
        self._first = first = next(iter(predictors.values()))
        if first.task != "semantic":
            raise no_metric(first.task)
        self.runners = {k: functools.partial(_masked, each) for k, each in predictors.items()}
        self.preprocessing = {name: each.preprocessing for name, each in predictors.items()}
        self.data = case_dataset(data, first, labels, split, ignore)
        self.names = [first.names.get(n, str(n)) for n in range(first.classes)]

    def load(self, sample: Sample) -> tuple[Any, Sequence[int]]:
        case = self._first.read(sample.channels)
        sides = zip(case.source.values.shape, case.axes.letters, strict=True)
        return case, [side for side, letter in sides if letter != "c"]

    def metric(self) -> Overlap:
        return Overlap(self.names)

    def pictures(self, given: Any, labels: Any, results: Mapping[str, Any]) -> dict[str, Any]:
        """Of the slice where they differ most, on the first channel."""
        masks = {name: result.mask for name, result in results.items()}
        compared = list(masks.values()) if len(masks) > 1 else [labels, *masks.values()]
        axes, shape = Axes(given.axes.letters.replace("c", "")), (-1, *given.values.shape[-2:])
        first, *rest = (axes.arranged(mask).reshape(shape) for mask in compared)
        counts = [((first != other) & (first != IGNORED)).sum((1, 2)) for other in rest]
        index = np.sum(counts, 0).argmax()
        grey = given.values[0].reshape(shape)[index].astype(np.float32)
        low, high = np.percentile(grey, (0.5, 99.5))
        grey = (grey.clip(low, high) - low) * 255 / ((high - low) or math.inf)
        image = grey.astype(np.uint8)[..., None].repeat(3, 2)
        masks = masks if labels is None else {"labels": labels.clip(0), **masks}
        return {
            k: drawing.tinted(image, axes.arranged(x).reshape(shape)[index])
            for k, x in masks.items()
        }


def _masked(predictor: FilePredictor, case: Any) -> Masked:
    result = predictor(case)
    return Masked(result.axes.restored(result.values)[0])
