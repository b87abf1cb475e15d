"""Running an image or a volume that is larger than the engine, in overlapping, blended tiles."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import check_dtype
from trtdsl.graph.spec import FLOATS
from trtdsl.ops.arguments import check_ints, per_axis
from trtdsl.vision.channels import ports_of
from trtdsl.vision.gpu_tiles import in_blocks
from trtdsl.vision.runs import GpuRun, Ports
from trtdsl.vision.sizes import engine_sizes
from trtdsl.vision.tiling import Tiling


def run_tiled(
    model: Engine | Callable[[Array], Any],
    x: Any,
    tile: int | Sequence[int] | None = None,
    overlap: float = 0.25,
    *,
    memory_budget: int | None = None,
) -> Array:
    """The model's first output for `x` (n, c, ...), as a NumPy array of the same spatial size.

    `tile` is by default the engine's largest size. A smaller input is padded with zeros. Tiles
    share `overlap` of their size, and count for less towards their edges. An output that is a
    whole number of times smaller than its tile is resized. A channels-last engine gets its tiles
    transposed. The input and the output stay on the GPU if they fit `memory_budget`, by default
    half of its free bytes, and otherwise pass through it in blocks.
    """
    x = to_numpy(x)
    size = x.shape[2:]
    if not size or not x.size or not 0 <= overlap < 1:
        raise TrtDslError("Give an array (n, c, ...), and an overlap of at least 0 and below 1.")
    if not (
        memory_budget is None or (isinstance(memory_budget, numbers.Real) and memory_budget > 0)
    ):
        raise TrtDslError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
    tile = engine_tile(model, size) if tile is None else per_axis(tile, len(size))
    check_ints("tile", tile, len(size), 1)
    return blended(model, x, Tiling.even(size, tile, overlap), budget=memory_budget)


def blended(
    model: Engine | Callable[[Array], Any],
    x: Any,
    tiling: Tiling,
    batch: int | None = None,
    budget: int | None = None,
) -> Array:
    """The weighted mean of the first output over the tiles of `x` (n, c, ...), in FP32.

    An `x` that is smaller than a tile is padded with zeros at its ends. The model is given `batch`
    tiles at a time: by default one, or the fewest that an engine takes.
    """
    x, batch = to_numpy(x), batch or _least_batch(model, tiling.tile)
    if isinstance(model, Engine) and len(model.inputs) == 1 and x.ndim <= 5:
        ((name, port),) = model.inputs.items()
        if port.dtype in FLOATS:
            check_dtype(name, x.dtype, "float32")
            with GpuRun(Ports(model)) as run:
                return in_blocks(run, x, tiling, batch, budget)
    return _on_host(model, x, tiling, batch)


def engine_tile(model: Any, size: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(model, Engine) or len(sizes := engine_sizes(model)) != len(size):
        raise TrtDslError("Give an engine with the array's number of dimensions, or give tile.")
    axes = zip(size, sizes, strict=True)
    return tuple(min(max(math.ceil(n / step) * step, low), high) for n, (low, high, step) in axes)


def _least_batch(model: Any, tile: tuple[int, ...]) -> int:
    ranges = next(iter(ports_of(model)[0].values())).ranges if isinstance(model, Engine) else ()
    return min((r.min[0] for r in ranges if r.holds((*r.min[:2], *tile))), default=1)


def _on_host(model: Callable[[Array], Any], x: Array, tiling: Tiling, batch: int) -> Array:
    size, tile = x.shape[2:], tiling.tile
    padded = np.pad(
        x, [(0, 0), (0, 0), *((0, max(a - b, 0)) for a, b in zip(tile, size, strict=True))]
    )
    total: Array | None = None
    for group in tiling.batches(len(x), batch):
        filled = group + group[-1:] * (batch - len(group))
        results = _first(model(np.stack([padded[place] for place, _ in filled])), tiling)
        if total is None:
            total = np.zeros((len(x), results.shape[1], *padded.shape[2:]), np.float32)
        for (place, shares), result in zip(group, results, strict=False):
            total[place] += result * functools.reduce(np.multiply, shares)
    assert total is not None
    whole: Any = (..., *map(slice, size))
    return np.asarray(total[whole])


def _first(results: Any, tiling: Tiling) -> Array:
    result = to_numpy(next(iter(results.values())) if isinstance(results, dict) else results)
    tiling.check(result.shape, result.dtype)
    for axis, size in enumerate(tiling.tile, 2):
        result = _resized(result, axis, size)
    return result


def _resized(x: Array, axis: int, size: int) -> Array:
    """Linearly, as `interpolate` does without `align_corners`."""
    if (count := x.shape[axis]) == size:
        return x
    at = ((np.arange(size) + 0.5) * count / size - 0.5).clip(0, count - 1)
    low, high = (x.take(f(at).astype(int), axis) for f in (np.floor, np.ceil))
    share = (at % 1).astype(np.float32).reshape(-1, *[1] * (x.ndim - axis - 1))
    return np.asarray(low + (high - low) * share)
