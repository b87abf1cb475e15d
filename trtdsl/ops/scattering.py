"""Indexed and masked writes. Each returns a new Tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from trtdsl.arrays import to_numpy
from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, Size, bounds, product
from trtdsl.graph.spec import FLOATS, Spec
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops import elementwise as e
from trtdsl.ops import reduction
from trtdsl.ops.arguments import Ints, Sizes, axis, per_axis, plain
from trtdsl.ops.constants import arange, constant
from trtdsl.ops.indexing import Slice, constant_index, gather, index_select, positions_of, sliced
from trtdsl.ops.joining import cat
from trtdsl.ops.padding import pad
from trtdsl.ops.placing import Scatter, placed, placed_within
from trtdsl.ops.promotion import Operand, broadcast
from trtdsl.ops.scans import cumsum, neutral, scan
from trtdsl.ops.shape import Expand, full
from trtdsl.ops.sorting import RADIX, digits_of, order_by_digits
from trtdsl.optional import torch

_JOINS = {"sum": e.add, "prod": e.mul, "amax": e.maximum, "amin": e.minimum}
_MOST_PAIRS = 2**25
_FEW = 16
"""Up to this many places, or that many pairs in all, each place looks at every index."""


@dataclass(frozen=True, eq=False)
class ScatterReduce(Scatter, tag="scatter_reduce"):
    reduce: str

    def infer(self, x: Spec, index: Spec, src: Spec) -> Spec:
        check_choice("reduce", self.reduce, _JOINS)
        return super().infer(x, index, src)

    def expand(self, x: Tensor, index: Tensor, src: Tensor) -> Tensor:
        dim, dtype = self.dim % x.ndim, x.dtype
        if dtype in ("bool", "uint8"):
            return apply(self, x.to("int32"), index, src.to("int32")).to(dtype)
        size, nothing = x.shape[dim], neutral(self.reduce, dtype)
        with scope(precision="fp32"):
            if bounds(size)[1] <= _FEW or bounds(size * product(src.shape))[1] <= _MOST_PAIRS:
                places = arange(size).reshape((-1,) + (1,) * (x.ndim - dim))
                hits = e.where(e.eq(index.unsqueeze(dim), places), src.unsqueeze(dim), nothing)
                totals = getattr(reduction, self.reduce)(hits, dim + 1)
            else:
                totals = self._by_sorting(size, _unexpanded(index, dim), src)
            extra = [n for a, b in zip(x.shape, totals.shape, strict=True) for n in (a - b, 0)]
            return _JOINS[self.reduce](x, pad(totals, extra[::-1], value=nothing)).to(dtype)

    def _by_sorting(self, size: Size, index: Tensor, src: Tensor) -> Tensor:
        """With equal indices side by side, the last of each run writes the run's total."""
        dim = self.dim % src.ndim
        moved = index.to("int32").transpose(dim, -1)
        count = math.ceil(min(bounds(size)[1].bit_length(), 31) / math.log2(RADIX))
        order = order_by_digits(list(digits_of(moved.reshape(-1, moved.shape[-1]), count)))
        order = order.reshape(moved.shape).transpose(dim, -1)
        keys = gather(index, dim, order)
        totals = scan(gather(src, dim, order.expand(src.shape)), dim, self.reduce, keys)
        following = pad(keys, (0, 0) * (src.ndim - dim - 1) + (-1, 1), value=-1)
        targets = e.where(e.eq(keys, following), size, keys).expand(src.shape)
        shape = (*src.shape[:dim], size, *src.shape[dim + 1 :])
        empty = full(shape, neutral(self.reduce, src.dtype), dtype=src.dtype)
        return placed_within(empty, dim, targets, totals)

    def reference(self, x: torch.Tensor, index: torch.Tensor, src: torch.Tensor) -> torch.Tensor:
        return x.scatter_reduce(self.dim, index.long(), src, self.reduce)


def _unexpanded(index: Tensor, dim: int) -> Tensor:
    """An index that is only repeated along other axes is sorted once."""
    node = node_of(index)
    is_repeated = isinstance(node.op, Expand) and node.inputs[0].ndim == index.ndim
    return node.inputs[0] if is_repeated and node.inputs[0].shape[dim] != 1 else index


def _like(value: Operand, x: Tensor) -> Tensor:
    return (value if isinstance(value, Tensor) else constant(value)).to(x.dtype)


def _operands(x: Tensor, dim: int, index: Operand, src: Operand) -> tuple[Tensor, Tensor]:
    """As in PyTorch, `src` may be a number, or larger than the index."""
    check_tensors(x)
    size = x.shape[axis(dim, x.ndim)]
    places, values = (
        index if isinstance(index, Tensor) else constant_index(index, size),
        _like(src, x),
    )
    if not values.ndim:
        return places, values.expand(places.shape)
    for at, (count, given) in enumerate(zip(places.shape, values.shape, strict=False)):
        values = values if count == given else sliced(values, at, None, count)
    return places, values


@operator
def scatter(x: Tensor, dim: int, index: Operand, src: Operand) -> Tensor:
    """Where indices repeat, any of their values may win."""
    return placed(x, plain(dim), *_operands(x, dim, index, src))


def scatter_add(x: Tensor, dim: int, index: Operand, src: Operand) -> Tensor:
    return scatter_reduce(x, dim, index, src, "sum")


@operator
def scatter_reduce(
    x: Tensor, dim: int, index: Operand, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`reduce` is "sum", "prod", "mean", "amax" or "amin"."""
    check_choice("reduce", reduce, (*_JOINS, "mean"))
    index, src = _operands(x, dim, index, src)
    if reduce == "mean":
        with scope(precision="fp32"):
            total = scatter_reduce(x, dim, index, src, "sum", include_self=include_self)
            count = e.maximum(scatter_add(full(x.shape, int(include_self)), dim, index, 1), 1)
            return total / count if x.dtype in FLOATS else (total // count).to(x.dtype)
    if not include_self:
        x = scatter(x, dim, index, neutral(reduce, x.dtype))
    return apply(ScatterReduce(plain(dim), reduce), x, index, src)


@operator
def masked_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    check_tensors(x)
    return e.where(mask, value, x).to(x.dtype)


@operator
def masked_scatter(x: Tensor, mask: Operand, source: Operand) -> Tensor:
    """`source` must have an element for each true one of `mask`. Only the reference checks that."""
    check_tensors(x)
    mask = mask if isinstance(mask, Tensor) else constant(mask)
    shape = broadcast(x.shape, mask.shape)
    places = e.maximum(cumsum(mask.expand(shape).flatten(), 0) - 1, 0).reshape(shape)
    return e.where(mask, index_select(_like(source, x).flatten(), 0, places), x)


@operator
def slice_scatter(
    x: Tensor,
    src: Operand,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Tensor:
    """What `x[start:end:step] = src` leaves, along `dim`."""
    check_tensors(x)
    size, dim = x.shape[axis(dim, x.ndim)], axis(dim, x.ndim)
    require(isinstance(step := plain(step), int) and step > 0, "step must be above 0.")
    start, end = plain((start, end))
    shape, src = sliced(x, dim, start, end, step).shape, _like(src, x)
    src = src if src.shape == shape else src.expand(shape)
    first, count = Slice(dim, start, end, step).span(size)
    margins = [n for n in (first, size - first - count) if n != 0]
    if step == 1 and all(bounds(n)[0] > 0 for n in margins):
        before = [] if first == 0 else [sliced(x, dim, None, first)]
        after = [] if first + count == size else [sliced(x, dim, first + count, None)]
        return cat([*before, src, *after], dim) if margins else src
    offsets = arange(size) - first
    places = e.clamp(offsets // step, 0, count - 1)
    is_written = e.eq(places * step, offsets).reshape((-1,) + (1,) * (x.ndim - dim - 1))
    return e.where(is_written, index_select(src, dim, places), x)


@operator
def index_put(
    x: Tensor, indices: Sequence[Any], values: Operand, accumulate: bool = False
) -> Tensor:
    """What `x[indices] = values` leaves, or with `accumulate`, `+=`. None stands for `:`.

    An index is integers or a mask. A Tensor as a mask must be the only index.
    """
    check_tensors(x)
    require(isinstance(indices, list | tuple), "indices must be a tuple, with one for each axis.")
    items, values = [part for item in indices for part in _spelt_out(item)], _like(values, x)
    given = {dim: item for dim, item in enumerate(items) if item is not None}
    require(given and len(items) <= x.ndim, f"Give from 1 to {x.ndim} indices.")
    if any(isinstance(item, Tensor) and item.dtype == "bool" for item in given.values()):
        require(len(given) == 1, "A mask must be the only index. Use ops.where.")
        ((dim, mask),) = given.items()
        return _put_by_mask(x, dim, mask, values, accumulate)

    dims, rest = list(given), [dim for dim in range(x.ndim) if dim not in given]
    places = positions_of(given[dims[0]], x.shape[dims[0]])
    for dim in dims[1:]:
        places = places * x.shape[dim] + positions_of(given[dim], x.shape[dim])
    lead = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # axes that stand apart go to the front
    order = [*rest[:lead], *dims, *rest[lead:]]
    moved = x if order == sorted(order) else x.permute(order)
    before, after = moved.shape[:lead], moved.shape[lead + len(dims) :]
    shape = (product(before), product(places.shape), product(after))
    values = _fitted(values, (*before, *places.shape, *after)).reshape(shape)
    rows = moved.reshape(shape[0], product(x.shape[dim] for dim in dims), shape[2])
    write = scatter_add if accumulate else scatter
    y = write(rows, 1, places.reshape(1, shape[1], 1).expand(shape), values).reshape(moved.shape)
    return y if moved is x else y.permute(np.argsort(order))


def _spelt_out(item: Any) -> Sequence[Any]:
    """A mask that is known now, as the integers of each of its axes."""
    is_mask = not isinstance(item, Tensor | None) and to_numpy(item).dtype == bool
    return to_numpy(item).nonzero() if is_mask else [item]


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values.squeeze(0)
    return values.expand(shape)


def _put_by_mask(x: Tensor, dim: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    before, after = x.shape[:dim], x.shape[dim + mask.ndim :]
    mask = mask.expand(x.shape[dim : dim + mask.ndim])
    values = values.reshape((1,) * (dim + 1 + len(after) - values.ndim) + values.shape)
    if values.shape[dim] == 1:
        values = values.reshape(values.shape[:dim] + (1,) * mask.ndim + values.shape[dim + 1 :])
    else:
        places = e.clamp(cumsum(mask.flatten(), 0) - 1, 0, values.shape[dim] - 1)
        values = index_select(values, len(before), places.reshape(mask.shape))
    mask = mask.reshape(mask.shape + (1,) * len(after))
    return e.where(mask, x + values if accumulate else values, x)


class Unpooling(Protocol):
    def __call__(
        self,
        x: Tensor,
        indices: Operand,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sizes | None = None,
    ) -> Tensor: ...


def _max_unpool(n: int) -> Unpooling:
    def max_unpool(
        x: Tensor,
        indices: Operand,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sizes | None = None,
    ) -> Tensor:
        check_tensors(x, indices := indices if isinstance(indices, Tensor) else constant(indices))
        require(x.ndim > n, f"The input needs channels and {n} more dimensions.")
        window = [per_axis(part, n) for part in (kernel_size, stride or kernel_size, padding)]
        require({n} == set(map(len, window)), f"Give one size for the window, or {n} of them.")
        axes = zip(x.shape[-n:], *window, strict=True)
        usual = [(size - 1) * step - 2 * margin + kernel for size, kernel, step, margin in axes]
        sizes = usual if output_size is None else per_axis(output_size, n)[-n:]
        zeros = full((*x.shape[:-n], product(sizes)), 0, dtype=x.dtype)
        return placed(zeros, -1, indices.flatten(-n), x.flatten(-n)).reshape(*x.shape[:-n], *sizes)

    max_unpool.__name__ = f"max_unpool{n}d"
    return operator(max_unpool)


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
