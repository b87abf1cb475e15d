"""PyTorch's indexed writes and windows, and torchvision's operators."""

import functools
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.graph.conditions import require
from trtdsl.graph.size import minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.registry import aten, built_in, tensor

for _name in ("scatter_add", "scatter_reduce", "masked_scatter", "slice_scatter", "masked_fill"):
    aten(_name)(getattr(ops, _name))
aten("index_put", "_unsafe_index_put")(ops.index_put)
aten("im2col")(ops.unfold)
aten("col2im")(ops.fold)
aten("unfold")(Tensor.unfold)


@aten("scatter")
def scatter(x: Tensor, dim: int, index: Any, src: Any, reduce: str | None = None) -> Tensor:
    if reduce is None:
        return ops.scatter(x, dim, index, src)
    return ops.scatter_reduce(x, dim, index, src, {"add": "sum", "multiply": "prod"}[reduce])


@aten("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: Any) -> Tensor:
    first = x.shape[dim] + index if isinstance(index, int) and index < 0 else index
    return ops.slice_scatter(x, part.unsqueeze(dim), dim, first, first + 1)


def _max_unpool(rank: int, x: Tensor, indices: Any, size: Any, *_: Any) -> Any:
    return getattr(ops, f"max_unpool{rank}d")(x, indices, 1, output_size=size)


for _rank in (2, 3):
    aten(f"max_unpool{_rank}d")(functools.partial(_max_unpool, _rank))


@aten("diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    moved, span = _across_diagonal(x, offset, dim1, dim2)
    return moved.flatten(-2)[..., span]


@aten("diagonal_scatter")
def diagonal_scatter(
    x: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    moved, span = _across_diagonal(x, offset, dim1, dim2)
    y = ops.slice_scatter(moved.flatten(-2), part, -1, span.start, span.stop, span.step)
    return y.reshape(moved.shape).permute(np.argsort(_last(x, dim1, dim2)))


def _last(x: Tensor, *dims: int) -> list[int]:
    ends = [dim % x.ndim for dim in dims]
    return [dim for dim in range(x.ndim) if dim not in ends] + ends


def _across_diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> tuple[Tensor, slice]:
    """`x` with the two axes last, and the diagonal's slice of them once they are flattened."""
    x = x.permute(_last(x, dim1, dim2))
    rows, columns = x.shape[-2:]
    require(isinstance(columns, int), "A diagonal needs a fixed number of columns.")
    start = offset if offset >= 0 else -offset * columns
    count = minimum(rows + min(offset, 0), columns - max(offset, 0))
    return x, slice(start, start + (count - 1) * (columns + 1) + 1, columns + 1)


@aten("as_strided")
def as_strided(x: Tensor, size: Any, stride: Any, offset: Any = None) -> Tensor:
    """`calls` has made sure that `x` is contiguous."""
    places = ops.constant(offset or 0)
    for count, step in zip(size, stride, strict=True):
        places = places[..., None] + ops.arange(count) * step
    return ops.index_select(x.flatten(), 0, places)


@aten("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Any, src: Tensor, how: str, **settings: Any) -> Tensor:
    places = tensor(index).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand(src.shape)
    return ops.scatter_reduce(x, dim, places, src, how, **settings)


@aten("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    found = ops.nonzero(x, size)
    return ops.where(ops.arange(size)[:, None] < found.count, found.indices, fill_value)


@aten("put")
def put(x: Tensor, index: Any, src: Tensor, accumulate: bool = False) -> Tensor:
    y = ops.index_put(x.reshape(-1), [tensor(index).reshape(-1)], src.reshape(-1), accumulate)
    return y.reshape(x.shape)


@aten("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Tensor,
    _by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> list[Tensor]:
    table, indices = tensor(table), tensor(indices)
    rows, count = ops.index_select(table, 0, indices), offsets.shape[0] - has_end
    bags = (ops.arange(indices.shape[0])[:, None] >= offsets).sum(1) - 1
    bags = ops.where(ops.eq(indices, padding), count, bags)[:, None].expand(rows.shape)
    rows = rows if weights is None else rows * weights[:, None]
    zeros, how = ops.full((count + 1, rows.shape[1]), 0.0), ("sum", "mean", "amax")[mode]
    return [ops.scatter_reduce(zeros, 0, bags, rows, how, include_self=False)[:-1]]


@built_in("torchvision.roi_align")
def roi_align(x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *rest: Any) -> Tensor:
    return ops.roi_align(x, rois, (rows, columns), scale, *rest)


@built_in("torchvision.deform_conv2d")
def deform_conv2d(x: Tensor, weight: Any, offset: Tensor, mask: Any, bias: Any, *rest: Any) -> Any:
    geometry, has_mask = (rest[0:2], rest[2:4], rest[4:6]), rest[-1]
    return ops.deform_conv2d(x, offset, weight, bias, *geometry, mask if has_mask else None)
