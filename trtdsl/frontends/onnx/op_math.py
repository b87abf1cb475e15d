"""ONNX's arithmetic, logic and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.values import (
    Value,
    decimal,
    items,
    layer_type,
    number,
    numbers,
    permuted,
    reshaped,
    tensor,
    type_name,
)
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import product
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import axis as axis_of
from trtdsl.ops.arguments import fixed
from trtdsl.ops.indexing import sliced

_LARGEST = float(np.finfo(np.float32).max)


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *xs: function(*map(tensor, xs))


def _wrapping(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """For any number of inputs. TensorRT has no arithmetic in uint8, which wraps round."""

    def convert(*inputs: Value) -> Tensor:
        xs = list(map(tensor, inputs))
        if xs[0].dtype != "uint8":
            return functools.reduce(function, xs)
        return (functools.reduce(function, [x.to("int32") for x in xs]) % 256).to("uint8")

    return convert


def _divided(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype in FLOATS else abs(a) // abs(b) * ops.sign(a) * ops.sign(b)


_SAME = "Abs Atan Ceil Cos Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sqrt Tan Where"
_RENAMED = {"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not"}
_RENAMED |= {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge"}
_RENAMED |= {"Less": "lt", "LessOrEqual": "le"}
for _name in (*_SAME.split(), *_RENAMED):
    converts(_name)(_on_tensors(getattr(ops, _RENAMED.get(_name, _name.lower()))))
for _name, _function in {
    **{"Add": ops.add, "Sum": ops.add, "Sub": ops.sub, "Mul": ops.mul, "Div": _divided},
    **{"Max": ops.maximum, "Min": ops.minimum},
}.items():
    converts(_name)(_wrapping(_function))
converts("IsNaN")(_on_tensors(lambda x: ops.ne(x, x)))
converts("Mean")(lambda *xs: _wrapping(ops.add)(*xs) / len(xs))


@converts("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Tensor:
    return _wrapping(lambda x, y: abs(x) % abs(y) * ops.sign(x) if fmod else x % y)(a, b)


@converts("Pow")
def power(base: Value, exponent: Value) -> Tensor:
    x = tensor(base)
    if x.dtype in FLOATS:
        is_known = isinstance(exponent, np.ndarray)
        return x ** tensor(np.asarray(exponent, np.float32) if is_known else exponent).to(x.dtype)
    require(isinstance(exponent, np.ndarray), "For integers, its exponent must be a constant.")
    count = number(exponent, "exponent")
    require(count in range(1, 64), "For integers, its exponent must be from 1 to 63.")
    return functools.reduce(ops.mul, [x] * int(count))


@converts("IsInf")
def is_inf(data: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = tensor(data)
    ends = [-math.inf] * detect_negative + [math.inf] * detect_positive
    return functools.reduce(ops.logical_or, [ops.eq(x, end) for end in ends] or [x < x])


@converts("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return tensor(x).to(layer_type(type_name(to)))


@converts("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = layer_type(str(like.dtype))
    return x.astype(dtype) if isinstance(x, np.ndarray) else tensor(x).to(dtype)


@converts("Clip")
def clip(data: Value, min: Any = None, max: Any = None) -> Tensor:
    x, given = tensor(data), (min, max)
    if x.dtype in FLOATS and all(isinstance(end, np.ndarray | float | None) for end in given):
        low = -_LARGEST if min is None else number(min, "min")
        high = _LARGEST if max is None else number(max, "max")
        if (low, high) == (0, 6):
            return ops.relu6(x)
        if -_LARGEST < low <= high < _LARGEST:
            return ops.hardtanh(x, decimal(low), decimal(high))
        ends = [end if abs(end) < _LARGEST else None for end in (low, high)]
    else:
        ends = [None if end is None else tensor(end) for end in given]
    wide = x.to("int32") if x.dtype == "uint8" else x
    return x if ends == [None, None] else ops.clamp(wide, *ends).to(x.dtype)


def _log_sum_exp(x: Tensor, dims: Any, keepdim: bool) -> Tensor:
    peak = x.amax(dims, True).clamp(-_LARGEST, _LARGEST)
    total = ops.log(ops.exp(x - peak).sum(dims, keepdim))
    return total + reshaped(peak, total.shape)


_COMPOSED: dict[str, Callable[[Tensor, Any, bool], Tensor]] = {
    "L1": lambda x, *how: abs(x).sum(*how),
    "L2": lambda x, *how: ops.sqrt((x * x).sum(*how)),
    "LogSum": lambda x, *how: ops.log(x.sum(*how)),
    "LogSumExp": _log_sum_exp,
    "SumSquare": lambda x, *how: (x * x).sum(*how),
}
_NATIVE = {"Max": ops.amax, "Mean": ops.mean, "Min": ops.amin, "Prod": ops.prod, "Sum": ops.sum}


def _reduction(name: str) -> Callable[..., Tensor]:
    def convert(
        data: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        x, dims = tensor(data), [] if axes is None else numbers(axes, "axes")
        if not dims and (noop_with_empty_axes or not x.ndim):
            x, dims, keepdims = x.unsqueeze(0), [0], 0
        with scope(precision="fp32" if name in _COMPOSED else None):
            return (_COMPOSED | _NATIVE)[name](x, dims or None, bool(keepdims)).to(x.dtype)

    return convert


for _name in (*_COMPOSED, *_NATIVE):
    converts(f"Reduce{_name}")(_reduction(_name))


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(
        data: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        x = tensor(data)
        if select_last_index:
            return x.shape[axis] - 1 - function(ops.flip(x, axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return convert


converts("ArgMax")(_position(ops.argmax))
converts("ArgMin")(_position(ops.argmin))


@converts("TopK")
def top_k(x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    (count,) = items(k, "k")
    return ops.topk(tensor(x), count, axis, bool(largest))


@converts("CumSum")
def cumulative_sum(data: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each step adds the sums so far, from twice as far back."""
    x = tensor(data)
    dim = axis_of(number(axis, "axis"), x.ndim)
    size = fixed(x.shape[dim], "The size that it sums along")

    def shifted(x: Tensor, by: int) -> Tensor:
        sides = (0, by) if reverse else (by, 0)
        longer = ops.pad(x, [*[0, 0] * (x.ndim - dim - 1), *sides])
        return sliced(longer, dim, by, None) if reverse else sliced(longer, dim, None, size)

    with scope(precision="fp32"):
        x = shifted(x, 1) if exclusive else x
        for step in range((size - 1).bit_length()):
            x = x + shifted(x, 2**step)
    return x


@converts("Einsum")
def einsum(*inputs: Value, equation: str) -> Tensor:
    """The operands are taken from the left, each pair as one batched matrix product."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [
        term.replace("...", "01234567"[8 - (x.ndim - len(term) + 3) :])
        for term, x in zip(left.split(","), inputs, strict=True)
    ]
    letters = "".join(terms)
    dots = "".join(sorted(set(filter(str.isdigit, letters))))
    single = "".join(sorted(c for c in letters if c.isalpha() and letters.count(c) == 1))
    result = right.replace("...", dots) if arrow else dots + single
    x, names = _summed(tensor(inputs[0]), terms[0], result + "".join(terms[1:]))
    for index in range(1, len(inputs)):
        later = result + "".join(terms[index + 1 :])
        y, others = _summed(tensor(inputs[index]), terms[index], later + names)
        batch = [c for c in names if c in others and c in later]
        inner = [c for c in names if c in others and c not in later]
        rows, columns = [c for c in names if c not in others], [c for c in others if c not in names]
        sizes = dict(zip(others + names, y.shape + x.shape, strict=True))
        x = _matrices(x, names, batch, rows, inner) @ _matrices(y, others, batch, inner, columns)
        x = reshaped(x, [*x.shape[:-2], *(sizes[c] for c in rows + columns)])
        names = "".join(batch + rows + columns)
    return permuted(x, [names.index(c) for c in result])


def _summed(x: Tensor, names: str, needed: str) -> tuple[Tensor, str]:
    """Without the axes that nothing else has, and with the diagonal of those that it repeats."""
    require(len(names) == x.ndim, f"Its equation has {len(names)} axes for {x.ndim} dimensions.")
    for name in dict.fromkeys(c for c in names if names.count(c) > 1):
        same = [dim for dim, c in enumerate(names) if c == name]
        places: list[Any] = [slice(None)] * (x.ndim - len(same))
        x = permuted(x, [*(dim for dim in range(x.ndim) if dim not in same), *same])
        x = x[(*places, *[ops.arange(x.shape[-1])] * len(same))]
        names = names.replace(name, "") + name
    dims = [dim for dim, c in enumerate(names) if c not in needed]
    return x.sum(dims).to(x.dtype) if dims else x, "".join(c for c in names if c in needed)


def _matrices(x: Tensor, names: str, batch: list[str], *sides: list[str]) -> Tensor:
    sizes = dict(zip(names, x.shape, strict=True))
    x = permuted(x, [names.index(c) for group in (batch, *sides) for c in group])
    return reshaped(
        x, [*x.shape[: len(batch)], *(product(map(sizes.__getitem__, s)) for s in sides)]
    )
