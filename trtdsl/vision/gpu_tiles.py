"""Gathering and blending tiles on the GPU. What doesn't fit there passes through in blocks."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trtdsl import kernels, ops
from trtdsl.arrays import Array
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.runtime.chain import Held
from trtdsl.runtime.cuda import call
from trtdsl.vision.runs import FLOAT, GpuRun
from trtdsl.vision.steps import Step
from trtdsl.vision.tiling import Tiling

_INT = np.dtype(np.int32)
_VOLUME = ("n", "c", "d", "h", "w"), FLOAT
_BAND = 1 << 26
"""The elements of a band of rows."""


class Axis(NamedTuple):
    """Some of the tiles' starts along an axis. The batch is an axis with tiles of 1."""

    starts: Array
    shares: Array

    def span(self, size: int) -> slice:
        return slice(self.starts.min(), min(self.starts.max() + self.shares.shape[1], size))


def in_blocks(run: GpuRun, x: Array, tiling: Tiling, batch: int, budget: int | None) -> Array:
    """From the host to the host."""
    whole, total = _as_volume(x.shape), None
    try:
        blocks = list(_blocks(_axes(len(x), tiling), whole, _room(run, x.shape, budget)))
        for axes in blocks:
            items, *spans = map(Axis.span, axes, (whole[0], *whole[2:]))
            place: Any = (items, slice(None), *spans)
            part = run.put("block", [x.reshape(whole)[place]], FLOAT)
            made = _blended(run, part._replace(shape=part.shape[1:]), axes, tiling, batch)
            if total is None:  # touched while the GPU works, as that is half the time of a download
                total = np.full((len(x), made.shape[1], *whole[2:]), 0, FLOAT)
            if len(blocks) == 1:
                run.copy(made, total)
            else:
                total[place] += run.get({"part": made})["part"]
    finally:
        run.release("block", "total")
    assert total is not None
    return total.reshape(*total.shape[:2], *x.shape[2:])


def in_bands(run: GpuRun, x: Held, tiling: Tiling, batch: int) -> Iterator[Held]:
    """For an image on the GPU: the whole result if that fits there, and else bands of its rows."""
    if math.prod(x.shape[2:]) <= _room(run, x.shape, None):
        y = _blended(run, x._replace(shape=_as_volume(x.shape)), _axes(1, tiling), tiling, batch)
        yield y._replace(shape=(*y.shape[:2], *x.shape[2:]))
    else:
        total = in_blocks(run, run.get({"x": x})["x"], tiling, batch, None)
        for band in np.array_split(total[0], min(-(-total.size // _BAND), x.shape[2]), 1):
            yield run.put("total", [band], FLOAT)
    run.release("total")


def _room(run: GpuRun, shape: Sequence[int], budget: int | None) -> int:
    """The number of pixels, with their input and their output, that fit the budget."""
    budget = call("cuMemGetInfo")[0] // 2 if budget is None else budget
    return budget // (FLOAT.itemsize * (shape[1] + run.ports.classes))


def _as_volume(shape: Sequence[int]) -> tuple[int, ...]:
    return *shape[:2], *[1] * (5 - len(shape)), *shape[2:]


def _axes(count: int, tiling: Tiling) -> list[Axis]:
    own = [Axis(np.array(starts), tiling.shares(n)) for n, starts in enumerate(tiling.starts)]
    flat = [Axis(np.arange(n), np.ones((n, 1))) for n in (count, *[1] * (3 - len(own)))]
    return flat + own


def _blocks(axes: list[Axis], shape: Sequence[int], room: int) -> Iterator[list[Axis]]:
    spans = map(Axis.span, axes, (shape[0], *shape[2:]))
    counts = [len(axis.starts) for axis in axes]
    if math.prod(int(span.stop - span.start) for span in spans) <= room or max(counts) == 1:
        yield axes
        return
    index = 0 if counts[0] > 1 else counts.index(max(counts))
    for half in (slice(counts[index] // 2), slice(counts[index] // 2, None)):
        part = Axis(axes[index].starts[half], axes[index].shares[half])
        yield from _blocks([*axes[:index], part, *axes[index + 1 :]], shape, room)


def _blended(run: GpuRun, x: Held, axes: Sequence[Axis], tiling: Tiling, batch: int) -> Held:
    """`x` is the volume that `axes` span."""
    picks = np.array(list(itertools.product(*(range(len(axis.starts)) for axis in axes)))).T
    starts = [a.starts[pick] - a.starts.min() for a, pick in zip(axes, picks, strict=True)]
    weights = np.hstack([a.shares[pick] for a, pick in zip(axes[1:], picks[1:], strict=True)])
    filled = np.pad(np.stack(starts, 1), [(0, -len(weights) % batch), (0, 0)], "edge")
    places = run.put("places", [filled], _INT)._replace(shape=filled.shape)
    shares = run.put("shares", [weights], FLOAT)._replace(shape=weights.shape)
    tile, total = _as_volume((1, 1, *tiling.tile))[2:], None
    for at in range(0, len(weights), batch):
        (tiles,) = run.step("tiles", _gather(tile), x, places.rows(at, batch)).values()
        y = next(iter(run.model(tiles._replace(shape=(*tiles.shape[:2], *tiling.tile))).values()))
        if total is None:
            tiling.check(y.shape, y.dtype)
            total = run.clear(run.empty("total", (x.shape[0], y.shape[1], *x.shape[2:]), FLOAT))
        y = y._replace(shape=_as_volume(y.shape))
        for index in range(at, min(at + batch, len(weights))):
            given = y.rows(index - at, 1), places.rows(index, 1), shares.rows(index, 1)
            run.step("total", _blend(tile, y.shape[2:]), total, *given, into=total)
    assert total is not None
    return total


@functools.cache
def _gather(tile: tuple[int, ...]) -> Step:
    def plain(x: Tensor, places: Tensor) -> Tensor:
        x = ops.index_select(x, 0, places[:, 0])
        for axis, size in enumerate(tile, 2):
            at = places[:, axis - 1, None] + ops.arange(size, dtype="int32")
            x = _picked(x, axis, at.reshape(-1, *_along(axis, size)[1:]))
        return x

    def define(x: Tensor, places: Tensor) -> dict[str, Tensor]:
        launch = kernels.over_pixels(places.shape[0] * tile[0], *tile[1:])
        source, sizes = kernels.source("gather"), (*x.shape[1:], *tile)
        return {"tiles": ops.kernel(source, x, places, plain=plain, scalars=sizes, **launch)}

    return Step(define, _VOLUME, (("tiles_at_once", 4), _INT))


@functools.cache
def _blend(tile: tuple[int, ...], made: tuple[int, ...]) -> Step:
    def plain(total: Tensor, y: Tensor, place: Tensor, shares: Tensor) -> Tensor:
        y = y if made == tile else ops.interpolate(y, tile, mode="trilinear")
        for axis, (size, end) in enumerate(zip(tile, itertools.accumulate(tile), strict=True), 2):
            y = y * shares[0, end - size : end].reshape(*_along(axis, size))
        for axis, start in zip((0, 2, 3, 4), ops.unbind(place[0], 0), strict=True):
            at = ops.arange(total.shape[axis], dtype="int32") - start
            y = _picked(y, axis, at.reshape(*_along(axis, total.shape[axis])))
        return total + y

    def define(total: Tensor, *given: Tensor) -> dict[str, Tensor]:
        options = {"scalars": (*total.shape[1:], *tile, *made), **kernels.over_pixels(*tile)}
        source = kernels.source("blend")
        return {"sum": ops.kernel(source, total, *given, plain=plain, in_place=True, **options)}

    return Step(define, _VOLUME, ((1, "c", *made), FLOAT), ((1, 4), _INT), ((1, sum(tile)), FLOAT))


def _along(axis: int, size: Any) -> Shape:
    return tuple(size if each == axis else 1 for each in range(5))


def _picked(x: Tensor, axis: int, at: Tensor) -> Tensor:
    """`x` at these places along an axis, and zeros beyond its ends."""
    shape = (*x.shape[:axis], at.shape[axis], *x.shape[axis + 1 :])
    inside = ops.clamp(at, 0, x.shape[axis] - 1)
    return ops.where(ops.eq(at, inside), ops.gather(x, axis, inside.expand(shape)), 0.0)
