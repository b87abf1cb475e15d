"""Running an image or a volume that is larger than the engine, in overlapping, blended tiles."""

import dataclasses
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
from trtdsl.vision.channels import calling, ports_of


@dataclasses.dataclass(frozen=True, eq=False)
class Tiling:
    """Where the tiles lie and how they are weighed. Each field has one item for each axis."""

    tile: tuple[int, ...]
    starts: tuple[Sequence[int], ...]
    """There is a tile at every combination of them. Together the tiles cover the input."""
    windows: tuple[Array, ...]
    """Positive weights, as long as the tile. Their outer product weighs a tile."""

    @classmethod
    def even(cls, size: Sequence[int], tile: Sequence[int], overlap: float) -> "Tiling":
        starts = (_starts(max(n, step), step, overlap) for n, step in zip(size, tile, strict=True))
        return cls(tuple(tile), tuple(starts), tuple(map(_bell, tile)))


def run_tiled(
    model: Engine | Callable[[Array], Any],
    x: Any,
    tile: int | Sequence[int] | None = None,
    overlap: float = 0.25,
) -> Array:
    """The model's first output for `x` (n, c, ...), as a NumPy array of the same spatial size.

    `tile` is by default the engine's largest size. A smaller input is padded with zeros. Tiles
    share `overlap` of their size, and count for less towards their edges. An output that is a
    whole number of times smaller than its tile is resized. A channels-last engine gets its tiles
    transposed.
    """
    x = to_numpy(x)
    size = x.shape[2:]
    if not size or not x.size or not 0 <= overlap < 1:
        raise TrtDslError("Give an array (n, c, ...), and an overlap of at least 0 and below 1.")
    tile = _engine_tile(model, size) if tile is None else per_axis(tile, len(size))
    check_ints("tile", tile, len(size), 1)
    return to_numpy(blended(model, x, Tiling.even(size, tile, overlap)))


def blended(
    model: Engine | Callable[[Array], Any], x: Any, tiling: Tiling, batch: int | None = None
) -> Any:
    """The weighted mean of the first output over the tiles of `x` (n, c, ...), in FP32.

    An `x` that is smaller than a tile is padded with zeros at its ends. The model is given `batch`
    tiles at a time: by default one, or the fewest that an engine takes.
    """
    x, tile = to_numpy(x), tiling.tile
    batch = batch or _least_batch(model, tile)
    model = calling(model) if isinstance(model, Engine) else model
    size = x.shape[2:]
    padded = np.pad(
        x, [(0, 0), (0, 0), *((0, max(a - b, 0)) for a, b in zip(tile, size, strict=True))]
    )
    bell = functools.reduce(np.multiply.outer, tiling.windows)
    total: Array | None = None
    weight = np.zeros(padded.shape[2:], np.float32)
    places: list[Any] = []
    for starts in itertools.product(*tiling.starts):
        window: Any = (..., *(slice(at, at + n) for at, n in zip(starts, tile, strict=True)))
        weight[window] += bell
        places += [(item, *window) for item in range(len(x))]
    for at in range(0, len(places), batch):
        group = places[at : at + batch]
        filled = group + group[-1:] * (batch - len(group))
        results = _first(model(np.stack([padded[place] for place in filled])), tile)
        if total is None:
            total = np.zeros((len(x), results.shape[1], *padded.shape[2:]), np.float32)
        for place, result in zip(group, results, strict=False):
            total[place] += result * bell
    assert total is not None
    total /= weight
    whole: Any = (..., *map(slice, size))
    return np.asarray(total[whole])


def _engine_tile(model: Any, size: tuple[int, ...]) -> tuple[int, ...]:
    port = next(iter(ports_of(model)[0].values())) if isinstance(model, Engine) else None
    if port is None or len(port.shape) != len(size) + 2:
        raise TrtDslError("Give an engine with the array's number of dimensions, or give tile.")
    largest = max(port.ranges, key=lambda shapes: math.prod(shapes.max[2:]))
    stride = noted if isinstance(noted := model.metadata.get("stride"), int) and noted > 0 else 1
    steps = [math.lcm(step, stride) for step in port.multiples[2:]]
    axes = zip(size, largest.min[2:], largest.max[2:], steps, strict=True)
    return tuple(min(max(math.ceil(n / step) * step, low), high) for n, low, high, step in axes)


def _least_batch(model: Any, tile: tuple[int, ...]) -> int:
    ranges = next(iter(ports_of(model)[0].values())).ranges if isinstance(model, Engine) else ()
    return min((r.min[0] for r in ranges if r.holds((*r.min[:2], *tile))), default=1)


def _starts(size: int, tile: int, overlap: float) -> list[int]:
    count = math.ceil((size - tile) / max(int(tile * (1 - overlap)), 1)) + 1
    return [round(at) for at in np.linspace(0, size - tile, count)]


def _bell(size: int) -> Array:
    """A Gaussian with a deviation of an eighth of the tile, as nnU-Net uses."""
    return np.asarray(np.exp(-32 * np.square((np.arange(size) + 0.5) / size - 0.5)), np.float32)


def _first(results: Any, tile: tuple[int, ...]) -> Array:
    result = to_numpy(next(iter(results.values())) if isinstance(results, dict) else results)
    made = result.shape[2:]
    fits = len(made) == len(tile) and all(map(_is_strided, made, tile))
    if not fits or result.dtype.kind != "f":
        raise TrtDslError(
            f"Tiles are blended from float outputs of their own size, {show(tile)}, but the model "
            f"returned {result.dtype} {show(result.shape)}. Use a model that ends in logits."
        )
    for axis, size in enumerate(tile, 2):
        result = _resized(result, axis, size)
    return result


def _is_strided(made: int, size: int) -> bool:
    stride = max(round(size / made), 1)
    return made in (size // stride, -(-size // stride))


def _resized(x: Array, axis: int, size: int) -> Array:
    """Linearly, as `interpolate` does without `align_corners`."""
    if (count := x.shape[axis]) == size:
        return x
    at = ((np.arange(size) + 0.5) * count / size - 0.5).clip(0, count - 1)
    low, high = (x.take(f(at).astype(int), axis) for f in (np.floor, np.ceil))
    share = (at % 1).astype(np.float32).reshape(-1, *[1] * (x.ndim - axis - 1))
    return np.asarray(low + (high - low) * share)
