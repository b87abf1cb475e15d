"""Running an image or a volume that is larger than the engine, in overlapping, blended tiles."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import show
from trtdsl.ops.arguments import check_ints, per_axis


def run_tiled(
    model: Engine | Callable[[Array], Any],
    x: Any,
    tile: int | Sequence[int] | None = None,
    overlap: float = 0.25,
) -> Array:
    """The model's first output for `x` (n, c, ...), as a NumPy array of the same spatial size.

    `tile` is by default the engine's largest size. A smaller input is padded with zeros. Tiles
    share `overlap` of their size, and count for less towards their edges.
    """
    x = to_numpy(x)
    size = x.shape[2:]
    if not size or not 0 <= overlap < 1:
        raise TrtDslError("Give an array (n, c, ...), and an overlap of at least 0 and below 1.")
    tile = _engine_tile(model, size) if tile is None else per_axis(tile, len(size))
    check_ints("tile", tile, len(size), 1)
    padded = np.pad(
        x, [(0, 0), (0, 0), *((0, max(a - b, 0)) for a, b in zip(tile, size, strict=True))]
    )
    bell = functools.reduce(np.multiply.outer, map(_bell, tile))
    total: Array | None = None
    weight = np.zeros(padded.shape[2:], np.float32)
    for starts in itertools.product(*map(_starts, padded.shape[2:], tile, [overlap] * len(size))):
        window: Any = (..., *(slice(at, at + n) for at, n in zip(starts, tile, strict=True)))
        result = np.concatenate([_first(model(item[window][None]), tile) for item in padded])
        if total is None:
            total = np.zeros(result.shape[:2] + padded.shape[2:], np.float32)
        total[window] += result * bell
        weight[window] += bell
    assert total is not None
    total /= weight
    whole: Any = (..., *map(slice, size))
    return np.asarray(total[whole])


def _engine_tile(model: Any, size: tuple[int, ...]) -> tuple[int, ...]:
    port = next(iter(model.inputs.values())) if isinstance(model, Engine) else None
    if port is None or len(port.shape) != len(size) + 2:
        raise TrtDslError("Give an engine with the array's number of dimensions, or give tile.")
    largest = max(port.ranges, key=lambda shapes: math.prod(shapes.max[2:]))
    axes = zip(size, largest.min[2:], largest.max[2:], port.multiples[2:], strict=True)
    return tuple(min(max(math.ceil(n / step) * step, low), high) for n, low, high, step in axes)


def _starts(size: int, tile: int, overlap: float) -> list[int]:
    count = math.ceil((size - tile) / max(int(tile * (1 - overlap)), 1)) + 1
    return [round(at) for at in np.linspace(0, size - tile, count)]


def _bell(size: int) -> Array:
    """A Gaussian with a deviation of an eighth of the tile, as nnU-Net uses."""
    return np.asarray(np.exp(-32 * np.square((np.arange(size) + 0.5) / size - 0.5)), np.float32)


def _first(results: Any, tile: tuple[int, ...]) -> Array:
    result = to_numpy(next(iter(results.values())) if isinstance(results, dict) else results)
    if result.shape[2:] != tile or result.dtype.kind != "f":
        raise TrtDslError(
            f"Tiles are blended from float outputs of their own size, {show(tile)}, but the model "
            f"returned {result.dtype} {show(result.shape)}. Use a model that ends in logits."
        )
    return result
