"""ONNX's operators that make tensors, or change their shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.errors import check_choice
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.sizes import Ratio, sizes_of
from trtdsl.frontends.onnx.values import (
    Value,
    items,
    layer_type,
    number,
    numbers,
    permuted,
    reshaped,
    tensor,
)
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, Symbolic, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import axis as axis_of
from trtdsl.ops.arguments import pad_order

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converts("Identity")
def identity(x: Value) -> Value:
    return x


@converts("Constant")
def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    given = [np.asarray(x) for x in (value, sparse_value) if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    require(len(given) == 1, f"It must have one value, not {len(given)}.")
    return given[0]


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return sizes_of(list(x.shape[start:end]), np.int64)


@converts("Size")
def size_of(x: Value) -> Value:
    return sizes_of(product(x.shape), np.int64)


@converts("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Any = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return tensor(fill).expand(items(shape, "shape"))


@converts("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Tensor:
    (first,), (last,), step = items(start, "start"), items(limit, "limit"), number(delta, "delta")
    require(step != 0, "Its delta must not be 0.")
    count = ((Ratio.of(last) - Ratio.of(first)) / Ratio.of(step)).ceil().top
    values = ops.arange(count, dtype=layer_type(str(start.dtype)))
    values = values if step == 1 else values * tensor(delta)
    return values if first == 0 else values + tensor(start)


@converts("Reshape")
def reshape(data: Value, shape: Value, *, allowzero: int = 0) -> Tensor:
    sizes = items(shape, "shape")
    kept = [data.shape[d] if n == 0 and not allowzero else n for d, n in enumerate(sizes)]
    return reshaped(tensor(data), kept)


@converts("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Tensor:
    return reshaped(tensor(x), (product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Value, axes: Any = None) -> Tensor:
    if axes is None:
        is_fixed = not any(isinstance(size, Symbolic) for size in x.shape)
        require(is_fixed, "It names no axes, so it needs fixed sizes. Fix them with shape=.")
        return ops.squeeze(tensor(x))
    dims = [axis_of(dim, x.ndim) for dim in numbers(axes, "axes")]
    return reshaped(tensor(x), [size for dim, size in enumerate(x.shape) if dim not in dims])


@converts("Unsqueeze")
def unsqueeze(x: Value, axes: Any) -> Tensor:
    shape: list[Size] = list(x.shape)
    dims = numbers(axes, "axes")
    for dim in sorted(axis_of(dim, x.ndim + len(dims)) for dim in dims):
        shape.insert(dim, 1)
    return reshaped(tensor(x), shape)


@converts("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Tensor:
    return permuted(tensor(x), range(x.ndim)[::-1] if perm is None else perm)


@converts("Expand")
def expand(x: Value, shape: Value) -> Tensor:
    pairs = itertools.zip_longest(x.shape[::-1], items(shape, "shape")[::-1], fillvalue=1)
    sizes = tuple(old if new == 1 else new for old, new in pairs)[::-1]
    return tensor(x) if sizes == x.shape else tensor(x).expand(sizes)


@converts("Tile")
def tile(x: Value, repeats: Value) -> Tensor:
    return ops.repeat(tensor(x), items(repeats, "repeats"))


@converts("Concat")
def concat(*inputs: Value, axis: int) -> Tensor:
    parts = [tensor(x) for x in inputs if 0 not in x.shape]
    return parts[0] if len(parts) == 1 else ops.cat(parts, axis)


@converts("Split")
def split(
    x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Sequence[Tensor]:
    if split is None:
        part = (x.shape[axis] + outputs - 1) // outputs
        sizes = [*[part] * (outputs - 1), x.shape[axis] - part * (outputs - 1)]
    else:
        sizes = items(split, "split")
    return ops.split(tensor(x), sizes, axis)


@converts("DepthToSpace")
def depth_to_space(data: Value, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, ("DCR", "CRD"))
    x, r = tensor(data), blocksize
    if mode == "CRD":
        return ops.pixel_shuffle(x, r)
    n, c, h, w = x.shape
    blocks = x.reshape(n, r, r, c // (r * r), h, w)
    return blocks.permute(0, 3, 4, 1, 5, 2).reshape(n, c // (r * r), h * r, w * r)


@converts("SpaceToDepth")
def space_to_depth(data: Value, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, ("DCR", "CRD"))
    x, r = tensor(data), blocksize
    if mode == "CRD":
        return ops.pixel_unshuffle(x, r)
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // r, r, w // r, r)
    return blocks.permute(0, 3, 5, 1, 2, 4).reshape(n, c * r * r, h // r, w // r)


@converts("Pad")
def pad(
    data: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    check_choice("mode", mode, _PAD_MODES)
    x, sides = tensor(data), items(pads, "pads")
    dims = range(x.ndim) if axes is None else [axis_of(d, x.ndim) for d in numbers(axes, "axes")]
    require(len(sides) == 2 * len(dims), f"It has {len(sides)} pads for {len(dims)} axes.")
    margins = {dim: (sides[at], sides[len(dims) + at]) for at, dim in enumerate(dims)}
    margins = {dim: pair for dim, pair in margins.items() if pair != (0, 0)}
    if not margins:
        return x
    if mode == "constant":
        fill = 0 if value is None or 0 in np.shape(value) else number(value, "value")
        return ops.pad(x, _backwards(margins, range(min(margins), x.ndim)), value=fill)
    last = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    for order in (range(x.ndim), last) if 3 <= x.ndim <= 5 else ():
        if margins.keys() <= set(order[2:]):
            y = ops.pad(permuted(x, order), _backwards(margins, order[2:]), _PAD_MODES[mode])
            return permuted(y, np.argsort(order).tolist())
    for dim, pair in margins.items():
        places = ops.arange(x.shape[dim]).reshape(1, -1)
        x = ops.index_select(x, dim, ops.pad(places, pair, _PAD_MODES[mode])[0])
    return x


def _backwards(margins: dict[int, tuple[Any, Any]], dims: Sequence[int]) -> list[Any]:
    return pad_order([margins.get(dim, (0, 0)) for dim in dims])
