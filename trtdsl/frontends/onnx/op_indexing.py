"""ONNX's operators that take or set parts of a tensor."""

import math
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.values import Value, items, number, numbers, reshaped, tensor
from trtdsl.graph.conditions import MAX_SIZE, require
from trtdsl.graph.size import Size
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.arguments import axis as axis_of
from trtdsl.ops.arguments import fixed
from trtdsl.ops.constants import Constant
from trtdsl.ops.indexing import sliced

_FAR = 10**9
"""Exporters write "to the end" as this or more."""
_MOST_SCATTERED = 2**27


@converts("Slice")
def slice_(data: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    x, firsts, lasts = tensor(data), items(starts, "starts"), items(ends, "ends")
    dims = range(len(firsts)) if axes is None else numbers(axes, "axes")
    strides = [1] * len(firsts) if steps is None else numbers(steps, "steps")
    for dim, start, end, step in zip(dims, firsts, lasts, strides, strict=True):
        size = x.shape[dim := axis_of(dim, x.ndim)]
        if isinstance(size, int) and isinstance(start, int):
            start = max(start, -size)
        start = None if _is_far(start, -step) or (step > 0 and start == 0) else start
        end = None if _is_far(end, step) or (step > 0 and end == size) else end
        if (start, end, step) != (None, None, 1):
            x = sliced(x, dim, start, end, max(min(step, MAX_SIZE), -MAX_SIZE))
    return x


def _is_far(bound: Size, direction: int) -> bool:
    return isinstance(bound, int) and (bound if direction > 0 else -bound) >= _FAR


def _wrapped(indices: Value, size: Size) -> Any:
    """Negative ones count from the end."""
    if isinstance(indices, np.ndarray):
        return indices
    index = tensor(indices)
    return ops.where(index < 0, index + size, index)


@converts("Gather")
def gather(data: Value, indices: Value, *, axis: int = 0) -> Tensor:
    x, dim = tensor(data), axis_of(axis, data.ndim)
    if not isinstance(indices, Tensor) and not indices.ndim:
        return x[(*[slice(None)] * dim, *items(indices, "index"))]
    return ops.index_select(x, dim, _wrapped(indices, x.shape[dim]))


@converts("GatherElements")
def gather_elements(data: Value, indices: Value, *, axis: int = 0) -> Tensor:
    return ops.gather(tensor(data), axis, _wrapped(indices, data.shape[axis]))


@converts("GatherND")
def gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Tensor:
    x, index = tensor(data), tensor(indices)
    batches = [
        ops.arange(x.shape[dim]).reshape(-1, *[1] * (index.ndim - dim - 2))
        for dim in range(batch_dims)
    ]
    depth = fixed(index.shape[-1], "The last size of its indices")
    return x[(*batches, *(index[..., at] for at in range(depth)))]


@converts("ScatterND")
def scatter_nd(data: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Tensor:
    """With constant indices, as assigning to a slice gives, it is a gather from both tensors."""
    require(reduction == "none", f"Its reduction {reduction!r} is not supported.")
    if not isinstance(indices, np.ndarray):
        numbers(indices, "indices")
    index = np.asarray(indices)
    x, depth = tensor(data), index.shape[-1]
    outer = [fixed(size, "A size that it indexes") for size in x.shape[:depth]]
    require((count := math.prod(outer)) <= _MOST_SCATTERED, "Its input is too large to scatter to.")
    places = np.arange(count).reshape(outer)
    places[tuple(index.reshape(-1, depth).T)] = count + np.arange(index.size // depth)
    rows = [reshaped(part, (-1, *x.shape[depth:])) for part in (x, tensor(updates))]
    return ops.index_select(ops.cat(rows), 0, places)


@converts("NonZero")
def non_zero(data: Value) -> Tensor:
    """Only of a row of ones, which is how PyTorch writes `arange` before opset 11."""
    node = node_of(x := tensor(data))
    while node.op.kind == "cast":
        node = node_of(node.inputs[0])
    fill = node_of(node.inputs[0]).op if node.op.kind == "expand" else None
    require(
        x.ndim == 1 and isinstance(fill, Constant) and (fill.value == 1).all(),
        "The size of its result depends on the data. Export the model without this part.",
    )
    return ops.arange(x.shape[0])[None]


@converts("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, opset: int) -> Tensor:
    count, dim = int(number(depth, "depth")), axis_of(axis, indices.ndim + 1)
    index = tensor(indices).to("int64")
    index = index if opset < 11 else _wrapped(index, count)
    places = ops.arange(count).reshape(-1, *[1] * (index.ndim - dim))
    return ops.where(ops.eq(index.unsqueeze(dim), places), tensor(values)[1], tensor(values)[0])


@converts("Trilu")
def triangle(data: Value, k: Value | None = None, *, upper: int = 1) -> Tensor:
    x = tensor(data)
    above = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    diagonal = 0 if k is None else tensor(k)
    return ops.where(above >= diagonal if upper else above <= diagonal, x, ops.constant(0, x.dtype))
