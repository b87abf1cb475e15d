"""PyTorch's arithmetic, reductions and tensor factories."""

import functools
import math
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.python_operators import Quotient
from trtdsl.importer.registry import aten, tensor
from trtdsl.ops.arguments import fixed
from trtdsl.ops.promotion import promote
from trtdsl.ops.special import signbit

_SAME = """
    abs neg sign ceil floor exp log sqrt rsqrt reciprocal sin cos tan atan erf maximum
    minimum floor_divide remainder eq ne lt le gt ge where clamp matmul argmax argmin topk
    asin acos sinh cosh asinh acosh atanh atan2 isnan isinf nan_to_num
"""
for _name in _SAME.split():
    aten(_name)(getattr(ops, _name))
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


@aten("addmm", "baddbmm", "addmv")
def addmm(bias: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    return add(bias if beta == 1 else bias * beta, ops.matmul(x, y), alpha)


@aten("addbmm")
def addbmm(bias: Any, x: Tensor, y: Tensor, **factors: Any) -> Tensor:
    return addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **factors)


@aten("addcmul")
def addcmul(base: Any, x: Any, y: Any, value: float = 1) -> Tensor:
    return add(base, ops.mul(x, y), value)


@aten("round")
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    if not decimals:
        return ops.round(x)
    with scope(precision="fp32"):
        scale = 10.0 ** abs(decimals)
        return ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale


@aten("trunc")
def trunc(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x))


@aten("fmod")
def fmod(x: Any, y: Any) -> Tensor:
    return ops.remainder(abs(x), abs(y)) * ops.sign(x)


@aten("hypot")
def hypot(x: Tensor, y: Tensor) -> Tensor:
    with scope(precision="fp32"):
        return ops.sqrt(x * x + y * y)


@aten("log1p")
def log1p(x: Tensor) -> Tensor:
    with scope(precision="fp32"):
        return ops.where(abs(x) < 0.5, 2 * ops.atanh(x / (x + 2)), ops.log(x + 1))


@aten("expm1")
def expm1(x: Tensor) -> Tensor:
    with scope(precision="fp32"):
        return ops.where(abs(x) < 0.5, 2 * ops.sinh(x / 2) * ops.exp(x / 2), ops.exp(x) - 1)


aten("log2")(lambda x: ops.log(x) / math.log(2))
aten("log10")(lambda x: ops.log(x) / math.log(10))
aten("exp2")(lambda x: 2.0**x)
aten("ldexp")(lambda x, exponent: x * 2.0**exponent)
aten("fmax")(lambda x, y: ops.where(ops.isnan(y) | (x > y), x, y))
aten("fmin")(lambda x, y: ops.where(ops.isnan(y) | (x < y), x, y))
aten("signbit")(signbit)
aten("copysign")(lambda x, y: ops.where(signbit(tensor(y)), -abs(x), abs(x)))


def _logical(name: str, *xs: Any) -> Any:
    return getattr(ops, f"logical_{name}")(*(tensor(x).to("bool") for x in xs))


def _bitwise(name: str, *xs: Any) -> Any:
    """Integers are taken apart 16 bits at a time. What is left at the end is their sign."""
    xs = tuple(promote(*xs))
    if (dtype := xs[0].dtype) == "bool":
        return _logical(name, *xs)
    if name == "not":
        return (255 if dtype == "uint8" else -1) - xs[0].to("int64")
    xs, powers, parts = tuple(x.to("int64") for x in xs), 2 ** np.arange(16), []
    for _ in range({"uint8": 1, "int32": 2}.get(dtype, 4)):
        bits = _logical(name, *(x[..., None] // powers % 2 > 0 for x in xs))
        parts.append(ops.where(bits, powers, 0).sum(-1))
        xs = tuple(x // 2**16 for x in xs)
    sign = ops.where(_logical(name, *(x < 0 for x in xs)), -1, 0)
    return functools.reduce(lambda high, low: high * 2**16 + low, parts[::-1], sign)


for _name in ("and", "or", "xor", "not"):
    aten(f"logical_{_name}")(functools.partial(_logical, _name))
    aten(f"bitwise_{_name}", f"__{_name}__")(functools.partial(_bitwise, _name))
aten("bitwise_left_shift", "__lshift__")(lambda x, count: x * _power_of_two(count))
aten("bitwise_right_shift", "__rshift__")(lambda x, count: x // _power_of_two(count))


def _power_of_two(count: Any) -> Any:
    require(isinstance(count, int), "It shifts only by a number.")
    return 2**count


@aten("pow")
def power(x: Any, y: Any) -> Tensor:
    if isinstance(x, Tensor) and x.dtype not in FLOATS and isinstance(y, int) and 0 < y < 64:
        return functools.reduce(ops.mul, [x] * y)
    return ops.pow(_number(x), _number(y))


def _reduce(name: str, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dim == [] and name in ("any", "all"):
        return x.to("bool")
    return getattr(ops, name)(typed(x, dtype), None if dim in (None, []) else dim, keepdim)


for _name in ("sum", "mean", "prod", "amax", "amin", "any", "all"):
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
    correction = correction if correction % 1 else int(correction)
    return getattr(ops, name)(x, dim or None, correction=correction, keepdim=keepdim)


for _name in ("max", "min"):
    aten(_name)(functools.partial(_extreme, _name))
for _name in ("var", "std"):
    aten(_name)(functools.partial(_spread, _name))


@aten("var_mean")
def var_mean(x: Tensor, dim: Any = None, *rest: Any, **settings: Any) -> list[Tensor]:
    variance = _spread("var", x, dim, *rest, **settings)
    return [variance, x.mean(dim if dim and dim is not True else None).reshape(variance.shape)]


@aten("linalg_vector_norm")
def vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    sizes, dim = abs(typed(x, dtype)), dim or None
    if math.isinf(order):
        return (ops.amax if order > 0 else ops.amin)(sizes, dim, keepdim)
    with scope(precision="fp32"):
        if order == 0:
            return ops.sign(sizes).sum(dim, keepdim)
        return (sizes**order).sum(dim, keepdim) ** (1 / order)


@aten("_cdist_forward", "cdist")
def cdist(x: Tensor, y: Tensor, order: float = 2, _mode: Any = None) -> Tensor:
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, [-1])


aten("dist")(lambda x, y, order=2: vector_norm(x - y, order))


@aten("_pdist_forward")
def pdist(x: Tensor, order: float = 2) -> Tensor:
    first, second = np.triu_indices(fixed(x.shape[0], "The number of rows"), 1)
    return vector_norm(x[first] - x[second], order, [-1])


@aten("_to_copy")
def to_copy(x: Tensor, dtype: Any = None, **_: Any) -> Tensor:
    return typed(x, dtype)


@aten("type_as")
def type_as(x: Tensor, other: Tensor) -> Tensor:
    return x.to(other.dtype)


@aten("arange")
def arange(*limits: Any, dtype: Any = None, **_: Any) -> Tensor:
    whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in limits]
    return typed(ops.arange(*whole), dtype)


@aten("scalar_tensor")
def scalar_tensor(value: Any, dtype: Any = None, **_: Any) -> Tensor:
    value = _number(value)
    return typed(value if isinstance(value, Tensor) else ops.constant(value), dtype or "float32")


@aten("full")
def full(shape: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return typed(tensor(_number(value)), dtype).expand(shape)


@aten("new_full")
def new_full(x: Any, shape: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return full(shape, value, dtype or x.dtype)


@aten("full_like")
def full_like(x: Any, value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return full(x.shape, value, dtype or x.dtype)


aten("empty_strided", "empty_permuted")(lambda shape, _, **kwargs: full(shape, 0.0, **kwargs))
for _name, _value in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    aten(_name)(functools.partial(full, value=_value))
    aten(f"new_{_name}")(functools.partial(new_full, value=_value))
    aten(f"{_name}_like")(functools.partial(full_like, value=_value))
