"""What the metrics of every task have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from trtdsl.arrays import Array


class Figures(NamedTuple):
    overall: dict[str, float]
    by_class: dict[int, dict[str, float]]
    """Only of the classes that the labels have."""
    counts: dict[int, int]
    """How many objects or images of each class the labels have."""


class Metric(Protocol):
    """Takes one image at a time, and keeps neither pixels nor results."""

    def add(self, result: Any, truth: Any) -> None: ...

    def figures(self) -> Figures: ...

    def as_truth(self, result: Any) -> Any:
        """A result as a label, to hold another model to."""

    def distance(self, result: Any, truth: Any) -> float:
        """How far one image's result is from its label, from 0 to 1."""

    def draw(self, image: Array, truth: Any) -> Any:
        """A Pillow image of a label."""


def figures_of(
    overall: Mapping[str, float], columns: Mapping[str, Array], counts: Array
) -> Figures:
    """`columns` and `counts` have an entry for each class."""
    labels = np.flatnonzero(counts).tolist()
    return Figures(
        {name: float(value) for name, value in overall.items()} if labels else {},
        {n: {name: float(column[n]) for name, column in columns.items()} for n in labels},
        {n: int(counts[n]) for n in labels},
    )
