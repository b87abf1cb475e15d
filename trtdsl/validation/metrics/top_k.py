"""A classifier's top-1 and top-5 accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.validation.metrics.metric import Figures, figures_of
from trtdsl.vision import Classification, drawing


class TopK:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._counts = np.zeros(len(names), np.int64)
        self._hits = {k: np.zeros_like(self._counts) for k in (1, 5) if k < max(len(names), 2)}

    def add(self, result: Classification, truth: int) -> None:
        self._counts[truth] += 1
        order = np.argsort(-result.scores, kind="stable")
        for k, hits in self._hits.items():
            hits[truth] += truth in order[:k] and bool(np.isfinite(result.scores).all())

    def figures(self) -> Figures:
        counts, columns = self._counts, {f"top-{k}": hits for k, hits in self._hits.items()}
        overall = {name: hits.sum() / max(counts.sum(), 1) for name, hits in columns.items()}
        shares = {name: hits / np.maximum(counts, 1) for name, hits in columns.items()}
        return figures_of(overall, shares, counts)

    def as_truth(self, result: Classification) -> int:
        return result.label

    def distance(self, result: Classification, truth: int) -> float:
        return float(np.nan_to_num(result.scores.max() - result.scores[truth], nan=1))

    def draw(self, image: Array, truth: int) -> Any:
        canvas = drawing.Canvas(image)
        canvas.caption((0, 0), self._names[truth], truth)
        return canvas.picture
