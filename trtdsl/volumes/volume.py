"""Volume: the values of a file, and the way to write others in their place."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import show

MAX_VALUES = 2**32


@dataclass(frozen=True, eq=False)
class Volume:
    values: Array
    axes: str
    """A letter for each axis: z, y, x, c for channels, t for any other, ? if the file is silent."""
    encode: Callable[[Array, str], bytes]
    """From values and their axes to a file of the same format and geometry."""
    spacing: tuple[float, ...] | None = None
    """From x on, where the format has one that medical tools heed."""
    millimetres: float = 1.0
    """In the unit of `spacing`."""


def check_size(what: object, shape: Sequence[int]) -> None:
    if len(shape) < 2 or not 0 < math.prod(shape) <= MAX_VALUES:
        raise TrtDslError(
            f"{what} is {show(tuple(shape))}. Give an image or a volume of 1 to {MAX_VALUES:,} "
            "values."
        )
