"""Result: what a model made of a file, ready to be written in that file's format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.volumes.axes import Axes
from trtdsl.volumes.volume import Volume


@dataclass(frozen=True, eq=False)
class Result:
    values: Array
    """With the channels first, of which a mask has one."""
    source: Volume
    axes: Axes
    beside: dict[str, Any] = field(default_factory=dict)
    """The geometry that the format has no place for, as a JSON file of the same name holds it."""

    def encode(self) -> bytes:
        return self.source.encode(*self.axes.restored(self.values))

    def counts(self) -> dict[int, int]:
        """The voxels of each label that a mask has."""
        labels = np.bincount(self.values[self.values != 0], minlength=1)
        labels[0] = self.values.size - labels.sum()
        return {int(label): int(labels[label]) for label in np.flatnonzero(labels)}


def label_type(labels: Sequence[int]) -> Any:
    return np.min_scalar_type(max(labels))


def overflow_error(precision: str | None) -> TrtDslError:
    advice = "Give --precision bf16 or fp32." if precision == "fp16" else "Check the input's range."
    return TrtDslError(f"The model's values overflow {precision or 'their type'}. {advice}")
