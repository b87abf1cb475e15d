"""PyTorch's arithmetic, reductions and tensor factories."""

import functools
from typing import Any

from trtdsl import ops
from trtdsl.arrays import numpy_type
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.python_operators import Quotient
from trtdsl.importer.registry import aten

_SAME = """
    abs neg sign ceil floor round exp log sqrt rsqrt reciprocal sin cos tan atan erf pow maximum
    minimum floor_divide remainder eq ne lt le gt ge logical_and logical_or logical_xor logical_not
    where clamp matmul argmax argmin topk any all
"""
for _name in _SAME.split():
    aten(_name)(getattr(ops, _name))
for _name in ("and", "or", "xor", "not"):
    aten(f"bitwise_{_name}", f"__{_name}__")(getattr(ops, f"logical_{_name}"))
aten("mm", "bmm")(ops.matmul)
aten("clamp_min")(ops.maximum)
aten("clamp_max")(ops.minimum)
aten("clip")(ops.clamp)


def _number(value: Any) -> Any:
    if isinstance(value, Quotient):
        return ops.constant(value.size, "float32") * value.factor / value.divisor
    return value


def typed(x: Tensor, dtype: Any) -> Tensor:
    if dtype is None:
        return x
    return x.to("float32" if str(dtype) == "torch.float64" else dtype)


@aten("add")
def add(x: Any, y: Any, alpha: float = 1) -> Tensor:
    return ops.add(x, _number(y) if alpha == 1 else y * alpha)


@aten("sub")
def sub(x: Any, y: Any, alpha: float = 1) -> Tensor:
    return ops.sub(x, _number(y) if alpha == 1 else y * alpha)


@aten("rsub")
def rsub(x: Any, y: Any, alpha: float = 1) -> Tensor:
    return sub(y, x, alpha)


@aten("mul")
def mul(x: Any, y: Any) -> Tensor:
    return ops.mul(x, _number(y))


@aten("div", "true_divide")
def div(x: Any, y: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        return ops.floor_divide(abs(x), abs(y)) * ops.sign(ops.mul(x, y))
    return ops.floor_divide(x, y) if rounding_mode else ops.div(x, _number(y))


@aten("square")
def square(x: Tensor) -> Tensor:
    return x * x


@aten("addmm", "baddbmm")
def addmm(bias: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    return add(bias if beta == 1 else bias * beta, ops.matmul(x, y), alpha)


@aten("addcmul")
def addcmul(base: Any, x: Any, y: Any, value: float = 1) -> Tensor:
    return add(base, ops.mul(x, y), value)


@aten("masked_fill")
def masked_fill(x: Any, mask: Any, value: Any) -> Tensor:
    return ops.where(mask, value, x).to(x.dtype)


def _reduce(name: str, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return getattr(ops, name)(typed(x, dtype), None if dim in (None, []) else dim, keepdim)


for _name in ("sum", "mean", "prod", "amax", "amin"):
    aten(_name)(functools.partial(_reduce, _name))


def _extreme(name: str, x: Tensor, *arguments: Any) -> Any:
    """`max` and `min` are each three functions."""
    if arguments and not isinstance(arguments[0], int):
        return getattr(ops, f"{name}imum")(x, *arguments)
    return getattr(ops, name if arguments else f"a{name}")(x, *arguments)


def _spread(
    name: str,
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Any:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = unbiased if correction is None else correction
    require(correction % 1 == 0, f"aten.{name} is supported only with a whole correction.")
    return getattr(ops, name)(x, dim or None, correction=int(correction), keepdim=keepdim)


for _name in ("max", "min"):
    aten(_name)(functools.partial(_extreme, _name))
for _name in ("var", "std"):
    aten(_name)(functools.partial(_spread, _name))


@aten("linalg_vector_norm")
def vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    require(0 < order < float("inf"), "Only norms of a finite order above 0 are supported.")
    with scope(precision="fp32"):
        return (abs(typed(x, dtype)) ** order).sum(dim, keepdim) ** (1 / order)


@aten("_to_copy")
def to_copy(x: Tensor, dtype: Any = None, **_: Any) -> Tensor:
    return typed(x, dtype)


@aten("type_as")
def type_as(x: Any, other: Any) -> Any:
    return x.to(other.dtype) if isinstance(x, Tensor) else x.astype(numpy_type(str(other.dtype)))


@aten("arange")
def arange(*limits: Any, dtype: Any = None, **_: Any) -> Tensor:
    return typed(ops.arange(*limits), dtype)


@aten("scalar_tensor")
def scalar_tensor(value: Any, dtype: Any = None, **_: Any) -> Tensor:
    value = _number(value)
    return typed(value if isinstance(value, Tensor) else ops.constant(value), dtype or "float32")


@aten("full")
def full(shape: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return typed(ops.full(shape, value), dtype)


@aten("new_full")
def new_full(x: Any, shape: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return full(shape, value, dtype or x.dtype)


@aten("full_like")
def full_like(x: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return full(x.shape, value, dtype or x.dtype)


for _name, _value in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    aten(_name)(functools.partial(full, value=_value))
    aten(f"new_{_name}")(functools.partial(new_full, value=_value))
    aten(f"{_name}_like")(functools.partial(full_like, value=_value))
