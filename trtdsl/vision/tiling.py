"""Tiling: where the tiles of a large image or volume lie, and how they are weighed."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import show
from trtdsl.vision.sizes import is_strided


@dataclasses.dataclass(frozen=True, eq=False)
class Tiling:
    """Each field has one item for each axis."""

    tile: tuple[int, ...]
    starts: tuple[Sequence[int], ...]
    """There is a tile at every combination of them. Together the tiles cover the input."""
    windows: tuple[Array, ...]
    """Positive weights, as long as the tile. Their outer product weighs a tile."""

    @classmethod
    def even(cls, size: Sequence[int], tile: Sequence[int], overlap: float) -> "Tiling":
        starts = (_starts(max(n, step), step, overlap) for n, step in zip(size, tile, strict=True))
        return cls(tuple(tile), tuple(starts), tuple(map(_bell, tile)))

    def shares(self, axis: int) -> Array:
        """The window at each start, over the sum of them all. So the tiles need only be added."""
        places = np.add.outer(self.starts[axis], np.arange(self.tile[axis]))
        windows = np.broadcast_to(np.asarray(self.windows[axis], float), places.shape)
        sums = np.bincount(places.ravel(), windows.ravel())
        return np.asarray(windows / sums[places], np.float32)

    def batches(self, count: int, batch: int) -> Iterator[list[tuple[Any, list[Array]]]]:
        """For each tile of `count` items: its index, and its shares, which broadcast."""
        axes = [
            [
                (slice(at, at + size), share.reshape(-1, *[1] * (len(self.tile) - axis - 1)))
                for at, share in zip(self.starts[axis], self.shares(axis), strict=True)
            ]
            for axis, size in enumerate(self.tile)
        ]
        places = [
            ((item, ..., *(span for span, _ in spans)), [share for _, share in spans])
            for spans in itertools.product(*axes)
            for item in range(count)
        ]
        return (places[at : at + batch] for at in range(0, len(places), batch))

    def check(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> None:
        """Raises unless a model's result of this kind can be blended."""
        fits = len(shape[2:]) == len(self.tile) and all(map(is_strided, shape[2:], self.tile))
        if not fits or dtype.kind != "f":
            raise TrtDslError(
                f"Tiles are blended from float outputs of their own size, {show(self.tile)}, but "
                f"the model returned {dtype} {show(tuple(shape))}. Use a model that ends in logits."
            )


def _starts(size: int, tile: int, overlap: float) -> list[int]:
    count = math.ceil((size - tile) / max(int(tile * (1 - overlap)), 1)) + 1
    return [round(at) for at in np.linspace(0, size - tile, count)]


def _bell(size: int) -> Array:
    """A Gaussian with a deviation of an eighth of the tile, as nnU-Net uses."""
    return np.asarray(np.exp(-32 * np.square((np.arange(size) + 0.5) / size - 0.5)), np.float32)
