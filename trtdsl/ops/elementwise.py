"""Arithmetic, comparison and logic, element by element and with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.spec import FLOATS, DType, Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.promotion import Operand, broadcast, cast, promote, same_rank, same_type
from trtdsl.optional import torch

# PyTorch's name, and TensorRT's or an expansion.
_ARITHMETIC: dict[str, str | Callable[..., Tensor]] = {
    "add": "SUM",
    "sub": "SUB",
    "mul": "PROD",
    "div": "DIV",
    "floor_divide": "FLOOR_DIV",
    "pow": "POW",
    "maximum": "MAX",
    "minimum": "MIN",
    "remainder": lambda x, y: x - x // y * y,
}
_COMPARISONS: dict[str, str | Callable[..., Tensor]] = {
    "eq": "EQUAL",
    "lt": "LESS",
    "gt": "GREATER",
    "ne": lambda x, y: ~apply(Binary("eq"), x, y),
    "le": lambda x, y: (x < y) | apply(Binary("eq"), x, y),
    "ge": lambda x, y: (x > y) | apply(Binary("eq"), x, y),
}
_LOGIC = {"logical_and": "AND", "logical_or": "OR", "logical_xor": "XOR"}
_ON_FLAGS = dict.fromkeys(("add", "maximum"), "logical_or")
_ON_FLAGS |= dict.fromkeys(("mul", "minimum"), "logical_and")
_BINARY = {**_ARITHMETIC, **_COMPARISONS, **_LOGIC}

_ON_INTEGERS = {"abs": "ABS", "neg": "NEG", "sign": "SIGN"}
_UNARY: dict[str, str | Callable[..., Tensor]] = {
    **_ON_INTEGERS,
    **{name: name.upper() for name in ("atan", "ceil", "cos", "erf", "exp", "floor", "log")},
    **{name: name.upper() for name in ("round", "sin", "sqrt", "tan")},
    **{name: name.upper() for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")},
    "logical_not": "NOT",
    "reciprocal": "RECIP",
    "rsqrt": lambda x: 1 / apply(Unary("sqrt"), x),
}


@dataclass(frozen=True, eq=False)
class Binary(Op, tag="binary"):
    function: str

    @property
    def kind(self) -> str:
        return self.function

    def infer(self, x: Spec, y: Spec) -> Spec:
        check_choice("function", self.function, _BINARY)
        dtype = same_type(x, y)
        if self.function in _LOGIC:
            require(dtype == "bool", f"& | and ^ take bool tensors here, not {dtype}.")
        elif self.function in _ARITHMETIC:
            _check_arithmetic(dtype, needs_float=self.function in ("div", "pow"))
        return Spec(broadcast(x.shape, y.shape), dtype if self.function in _ARITHMETIC else "bool")

    def expand(self, x: Tensor, y: Tensor) -> Tensor | None:
        if self.function in _COMPARISONS and x.dtype == "bool":
            return apply(self, cast(x, "int32"), cast(y, "int32"))
        how = _BINARY[self.function]
        return None if isinstance(how, str) else how(x, y)

    def lower(self, b: Lowering, x: ITensor, y: ITensor) -> ITensor:
        operation = getattr(b.trt.ElementWiseOperation, str(_BINARY[self.function]))
        return b.net.add_elementwise(*same_rank(b, x, y), operation).get_output(0)

    def reference(self, x: torch.Tensor, y: torch.Tensor) -> object:
        return getattr(torch, self.function)(x, y)


@dataclass(frozen=True, eq=False)
class Unary(Op, tag="unary"):
    function: str

    @property
    def kind(self) -> str:
        return self.function

    def infer(self, x: Spec) -> Spec:
        check_choice("function", self.function, _UNARY)
        if self.function == "logical_not":
            require(x.dtype == "bool", f"~ takes a bool tensor here, not {x.dtype}.")
        else:
            _check_arithmetic(x.dtype, needs_float=self.function not in _ON_INTEGERS)
        return x

    def expand(self, x: Tensor) -> Tensor | None:
        if self.function == "neg" and x.dtype in ("int32", "int64"):  # TensorRT 8 can't
            return 0 - x
        how = _UNARY[self.function]
        return None if isinstance(how, str) else how(x)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        operation = getattr(b.trt.UnaryOperation, str(_UNARY[self.function]))
        return b.net.add_unary(x, operation).get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        return getattr(torch, self.function)(x)


@dataclass(frozen=True, eq=False)
class Where(Op, tag="where"):
    def infer(self, condition: Spec, x: Spec, y: Spec) -> Spec:
        require(condition.dtype == "bool", f"The condition must be bool, not {condition.dtype}.")
        return Spec(broadcast(condition.shape, x.shape, y.shape), same_type(x, y))

    def lower(self, b: Lowering, *xs: ITensor) -> ITensor:
        return b.net.add_select(*same_rank(b, *xs)).get_output(0)

    def reference(self, condition: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.where(condition, x, y)


def _check_arithmetic(dtype: DType, needs_float: bool) -> None:
    require(
        dtype in FLOATS or (dtype in ("int32", "int64") and not needs_float),
        f"TensorRT can't do this arithmetic in {dtype}. Use ops.cast to make it float32"
        f"{'' if needs_float else ' or int32'} first.",
    )


def _binary(name: str, least: DType = "bool") -> Callable[[Operand, Operand], Tensor]:
    def function(x: Operand, other: Operand) -> Tensor:
        x, other = promote(x, other, least=least)
        return apply(Binary(_ON_FLAGS.get(name, name) if x.dtype == "bool" else name), x, other)

    function.__name__, function.__doc__ = name, f"`torch.{name}`."
    return operator(function)


def _unary(name: str, least: DType = "float32") -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        check_tensors(x)
        if name in ("ceil", "floor", "round") and x.dtype not in FLOATS:
            return x
        return apply(Unary(name), *promote(x, least=least))

    function.__name__, function.__doc__ = name, f"`torch.{name}`."
    return operator(function)


add, sub, mul, floor_divide, remainder = map(
    _binary, ("add", "sub", "mul", "floor_divide", "remainder")
)
div = _binary("div", least="float32")
pow, maximum, minimum = map(_binary, ("pow", "maximum", "minimum"))
eq, ne, lt, le, gt, ge = map(_binary, ("eq", "ne", "lt", "le", "gt", "ge"))
logical_and, logical_or, logical_xor = map(_binary, _LOGIC)

abs, neg, sign, logical_not = (_unary(n, "bool") for n in ("abs", "neg", "sign", "logical_not"))
ceil, floor, round = map(_unary, ("ceil", "floor", "round"))
exp, log, sqrt, rsqrt, reciprocal = map(_unary, ("exp", "log", "sqrt", "rsqrt", "reciprocal"))
sin, cos, tan, atan, erf = map(_unary, ("sin", "cos", "tan", "atan", "erf"))
asin, acos, sinh, cosh = map(_unary, ("asin", "acos", "sinh", "cosh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))


@operator
def where(condition: Tensor, x: Operand, other: Operand) -> Tensor:
    return apply(Where(), *promote(condition), *promote(x, other))


@operator
def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    require(min is not None or max is not None, "Give min, max or both.")
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)
