"""How each layer that cares little for the order of axes is written for another order.

A tensor *held in* an order is the real one after `permute(order)`: (0, 3, 1, 2) holds a
channels-last map channels-first.
"""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, product
from trtdsl.graph.tensor import Node
from trtdsl.ops.activation import Activation, Softmax
from trtdsl.ops.arguments import pad_order
from trtdsl.ops.elementwise import Binary, Unary, Where
from trtdsl.ops.indexing import IndexSelect, Slice
from trtdsl.ops.joining import Cat, Split
from trtdsl.ops.onnx_resize import Resize
from trtdsl.ops.padding import Pad
from trtdsl.ops.promotion import Cast
from trtdsl.ops.reduction import Reduce, TopK
from trtdsl.ops.shape import Expand, RequireSize, Reshape

Order: TypeAlias = tuple[int, ...]
Reordered: TypeAlias = tuple[Op, Order] | None

_T = TypeVar("_T")

POINTWISE = Activation | Binary | Unary | Where | Cast | RequireSize


def arranged(items: Sequence[_T], order: Order) -> tuple[_T, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def moves_values(shape: Shape, order: Order) -> bool:
    """Moving axes of size 1 is only a reshape."""
    long = [axis for axis in order if shape[axis] != 1]
    return long != sorted(long)


def reordered(node: Node, order: Order) -> Reordered:
    """The operator for inputs held in `order`, and the order that holds its results."""
    op, x, result = node.op, node.inputs[0].shape, node.specs[0].shape
    if isinstance(op, POINTWISE):
        return op, order
    if isinstance(op, Reshape):
        return _reshape(x, result, order)
    if isinstance(op, Reduce):
        dims = [dim % len(x) for dim in op.dim]
        kept = [axis for axis in order if op.keepdim or axis not in dims]
        op = op.with_arguments(dim=tuple(sorted(map(order.index, dims))))
        return op, tuple(map(sorted(kept).index, kept))
    if len(x) != len(result):
        return None
    if isinstance(op, Softmax | Cat | Split | Slice | TopK | IndexSelect):
        return op.with_arguments(dim=order.index(op.dim % len(x))), order
    if isinstance(op, Expand):
        return Expand(arranged(result, order)), order
    if isinstance(op, Pad):
        return _pad(op, order)
    return _resize(op, x, order) if isinstance(op, Resize) else None


def _reshape(old: Shape, new: Shape, order: Order) -> Reordered:
    """Axes can be split in any order, but merged only where they still stand in a row."""
    long = [axis for axis in range(len(old)) if old[axis] != 1]
    held = [axis for axis in order if old[axis] != 1]
    groups: dict[int, range] = {}
    first = start = 0
    for last in range(1, len(long) + 1):
        size = product(old[: long[last - 1] + 1])
        if stops := [n for n in range(start + 1, len(new) + 1) if product(new[:n]) == size]:
            at = held.index(long[first])
            if held[at : at + last - first] != long[first:last]:
                return None
            groups[long[first]] = range(start, stops[-1])
            first, start = last, stops[-1]
    if not long or first < len(long):
        return None
    leading = range(next(axis for axis, size in enumerate(new) if size != 1))
    rest = (axis for key in held for axis in groups.get(key, ()) if axis not in leading)
    result = (*leading, *rest)
    return Reshape(arranged(new, result)), result


def _pad(op: Pad, order: Order) -> Reordered:
    margins = arranged(op.margins(len(order)), order)
    if op.mode != "constant":
        if not 3 <= len(order) <= 5 or margins[:2] != ((0, 0), (0, 0)):
            return None
        margins = margins[2:]
    while len(margins) > 1 and margins[0] == (0, 0) and op.mode == "constant":
        margins = margins[1:]
    return op.with_arguments(pad=tuple(pad_order(margins))), order


def _resize(op: Resize, shape: Shape, order: Order) -> Reordered:
    """Only one that comes out as a resize of the spatial axes."""
    field, unchanged = ("size", shape) if op.size else ("scale_factor", (1,) * len(shape))
    per_axis = [name for name, value in op.arguments.items() if isinstance(value, tuple)]
    if per_axis != [field] or op.coordinates == "tf_half_pixel_for_nn" or len(shape) < 3:
        return None
    given = op.arguments[field]
    values = arranged((*unchanged[: -len(given)], *given), order)
    if values[:2] != arranged(unchanged, order)[:2]:
        return None
    return dataclasses.replace(op, **{field: values[2:]}), order  # type: ignore[arg-type]
