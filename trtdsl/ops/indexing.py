"""Taking parts of a tensor: slices, gathers and NumPy-style indices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import to_numpy
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import collecting, require, require_at_least
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Size, Symbolic, bounds, is_size, maximum, minimum
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import ArrayLike, Ints, axis, check_sizes, flat, plain
from trtdsl.ops.constants import constant
from trtdsl.ops.elementwise import where
from trtdsl.ops.shape import requiring
from trtdsl.optional import torch


@dataclass(frozen=True, eq=False)
class Slice(Op, tag="slice"):
    """`x[start:stop:step]` along one axis, with Python's meaning."""

    dim: int
    start: Size | None
    stop: Size | None
    step: int

    def span(self, size: Size) -> tuple[Size, Size]:
        """The first index and the count."""
        low, high = (0, size) if self.step > 0 else (-1, size - 1)

        def place(bound: Size | None, default: Size) -> Size:
            if bound is None:
                return default
            if bounds(bound)[1] < 0:
                return maximum(size + bound, low)
            if isinstance(bound, int):
                return minimum(bound, high)
            problem = f"The slice's bound {bound} must lie between 0 and the size, {size}."
            require_at_least(bound, 0, problem)
            require_at_least(high, bound, problem)
            return bound

        ends = (low, high) if self.step > 0 else (high, low)
        # A start past the end leaves nothing, which is refused anyway, so it needs no clamp.
        is_plain = self.step > 0 and isinstance(self.start, int) and self.start >= 0
        first = self.start if is_plain and self.start else place(self.start, ends[0])
        length = (place(self.stop, ends[1]) - first) * (1 if self.step > 0 else -1)
        return first, (length - 1) // abs(self.step) + 1

    def infer(self, x: Spec) -> Spec:
        check_sizes("A slice's bounds", tuple(n for n in (self.start, self.stop) if n is not None))
        require(type(self.step) is int and self.step, "A slice's step must be a number, and not 0.")
        dim = axis(self.dim, x.ndim)
        return Spec((*x.shape[:dim], self.span(x.shape[dim])[1], *x.shape[dim + 1 :]), x.dtype)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        dim, dims = self.dim % b.output.ndim, range(b.output.ndim)
        first, _ = self.span(b.inputs[0].shape[dim])
        start = tuple(first if d == dim else 0 for d in dims)
        step = tuple(self.step if d == dim else 1 for d in dims)
        return b.slice(x, start, b.output.shape, step).get_output(0)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        start, stop = (None if end is None else int(end) for end in (self.start, self.stop))
        kept = range(x.shape[self.dim])[start : stop : self.step]
        return x.index_select(self.dim, torch.tensor(kept))


@dataclass(frozen=True, eq=False)
class IndexSelect(Op, tag="index_select"):
    """The index may have any rank. Its axes take the place of `dim`."""

    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        check_index(index)
        dim = axis(self.dim, x.ndim)
        return Spec((*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]), x.dtype)

    def lower(self, b: Lowering, x: ITensor, index: ITensor) -> ITensor:
        dim = self.dim % b.inputs[0].ndim
        return b.net.add_gather(x, b.cast(index, "int32"), dim).get_output(0)

    def reference(self, x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        dim = self.dim % x.ndim
        shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
        return x.index_select(dim, index.flatten()).reshape(shape)


@dataclass(frozen=True, eq=False)
class Gather(Op, tag="gather"):
    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        check_index(index)
        require(index.ndim == x.ndim, "The index must have as many dimensions as the input.")
        for dim, (size, wanted) in enumerate(zip(x.shape, index.shape, strict=True)):
            if dim != axis(self.dim, x.ndim):
                require_at_least(size, wanted, f"The index is larger than the input on axis {dim}.")
        return Spec(index.shape, x.dtype)

    def lower(self, b: Lowering, x: ITensor, index: ITensor) -> ITensor:
        layer = b.net.add_gather_v2(x, b.cast(index, "int32"), b.trt.GatherMode.ELEMENT)
        layer.axis = self.dim % b.output.ndim
        return layer.get_output(0)

    def reference(self, x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return x.gather(self.dim, index.long())


def check_index(index: Spec) -> None:
    require(index.dtype in ("int32", "int64"), f"An index must be integers, not {index.dtype}.")


def sliced(x: Tensor, dim: int, start: Size | None, stop: Size | None, step: int = 1) -> Tensor:
    return apply(Slice(dim, start, stop, step), x)


@operator
def index_select(x: Tensor, dim: int, index: Tensor | ArrayLike) -> Tensor:
    """The entries at `index` along `dim`. The index may have any number of dimensions."""
    check_tensors(x)
    if not isinstance(index, Tensor):
        index = constant_index(index, x.shape[axis(dim, x.ndim)])
    return apply(IndexSelect(plain(dim)), x, index)


@operator
def gather(x: Tensor, dim: int, index: Tensor | ArrayLike) -> Tensor:
    check_tensors(x)
    if not isinstance(index, Tensor):
        index = constant_index(index, x.shape[axis(dim, x.ndim)])
    return apply(Gather(plain(dim)), x, index)


@operator
def flip(x: Tensor, dims: Ints) -> Tensor:
    for dim in flat([dims]):
        x = sliced(x, dim, None, None, -1)
    return x


@operator
def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]` as in NumPy: numbers, slices, None, `...`, and integer arrays or Tensors."""
    items = _spelt_out(key if isinstance(key, tuple) else (key,), x.ndim)
    has_arrays = any(not isinstance(i, slice | None) and not is_size(i) for i in items)
    shape: list[Size] = []
    picks: dict[int, Tensor] = {}
    dim = 0
    for item in items:
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, slice):
            if item != slice(None):
                step = 1 if item.step is None else item.step
                x = sliced(x, dim, *plain((item.start, item.stop, step)))
            shape.append(x.shape[dim])
        elif has_arrays:
            picks[len(shape)] = positions_of(item, x.shape[dim])
            shape.append(x.shape[dim])
        else:
            first = _position(plain(item), x.shape[dim])
            x = sliced(x, dim, first, first + 1)
        dim += 1
    if any(item is None or (is_size(item) and not has_arrays) for item in items):
        x = x.reshape(shape)
    return _pick(x, picks) if picks else x


def _spelt_out(items: tuple[Any, ...], ndim: int) -> list[Any]:
    """The items with `...`, written or implied at the end, as whole slices."""
    dots = [at for at, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in items)
    require(len(dots) <= 1, "An index can have only one `...`.")
    require(used <= ndim, f"There are {used} indices for {ndim} dimensions.")
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (ndim - used), *items[at + 1 :]]


def _position(item: Size, size: Size) -> Size:
    position = size + item if bounds(item)[1] < 0 else item
    problem = f"The index {item} is out of range for the size {size}."
    require_at_least(position, 0, problem)
    require_at_least(size, position + 1, problem)
    return position


def positions_of(item: Any, size: Size) -> Tensor:
    if isinstance(item, Symbolic):
        with collecting() as conditions:
            return requiring(constant(_position(item, size)), conditions)
    if not isinstance(item, Tensor):
        return constant_index(item, size)
    require(item.dtype != "bool", "A mask has no fixed count. Use ops.where or ops.nonzero.")
    return where(item < 0, item + size, item)


def constant_index(index: ArrayLike, size: Size) -> Tensor:
    array = to_numpy(index)
    if array.dtype == bool and array.shape == (size,):
        array = np.flatnonzero(array)
    require(array.dtype.kind in "iu" and array.size, "An index must be one or more integers.")
    with collecting() as conditions:
        _position(int(array.min()), size)
        _position(int(array.max()), size)
    positions = requiring(constant(array.astype(np.int64)), conditions)
    return positions + constant(array < 0, "int64") * size if array.min() < 0 else positions


def _pick(x: Tensor, picks: dict[int, Tensor]) -> Tensor:
    """Index several axes at once, as one flattened axis. Axes that stand apart go to the front."""
    dims = list(picks)
    first, *others = picks.values()
    for dim, positions in zip(dims[1:], others, strict=True):
        first = first * x.shape[dim] + positions
    if dims[-1] - dims[0] >= len(dims):
        x = x.permute(*dims, *(dim for dim in range(x.ndim) if dim not in picks))
        dims = list(range(len(dims)))
    return index_select(x.flatten(dims[0], dims[-1]) if others else x, dims[0], first)
