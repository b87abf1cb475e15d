"""A segmenter's IoU and Dice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.validation.datasets.masks import IGNORED
from trtdsl.validation.metrics.metric import Figures, figures_of
from trtdsl.vision import Segmentation, drawing


class Overlap:
    """IoU and Dice are MONAI's: means over images, of the classes that each one's mask has.

    Pooled IoU is Pascal VOC's and Cityscapes', over all the pixels at once.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._counts = np.zeros(len(names), np.int64)
        self._pooled = np.zeros((2, len(names)), np.int64)
        self._by_class, self._overall, self._images = np.zeros((2, len(names))), np.zeros(2), 0

    def add(self, result: Segmentation, truth: Array) -> None:
        counts = truth != IGNORED
        found, wanted = result.mask[counts], truth[counts]
        common, ours, theirs = (
            np.bincount(pixels, minlength=len(self._counts))
            for pixels in (wanted[found == wanted], found, wanted)
        )
        union, has = ours + theirs - common, theirs > 0
        self._pooled += [common, union]
        if has.any():
            scores = np.array([common[has] / union[has], 2 * common[has] / (ours + theirs)[has]])
            self._by_class[:, has] += scores
            self._overall += scores.mean(1)
            self._counts += has
            self._images += 1

    def figures(self) -> Figures:
        names, (common, union) = ("IoU", "Dice", "pooled IoU"), self._pooled
        pooled = common / np.maximum(union, 1)
        overall = *self._overall / max(self._images, 1), pooled.sum() / max((union > 0).sum(), 1)
        columns = *self._by_class / np.maximum(self._counts, 1), pooled
        return figures_of(
            dict(zip(names, overall, strict=True)),
            dict(zip(names, columns, strict=True)),
            self._counts,
        )

    def as_truth(self, result: Segmentation) -> Array:
        return result.mask.astype(np.int32)

    def distance(self, result: Segmentation, truth: Array) -> float:
        return float(((result.mask != truth) & (truth != IGNORED)).mean())

    def draw(self, image: Array, truth: Array) -> Any:
        return drawing.tinted(image, truth.clip(0))
