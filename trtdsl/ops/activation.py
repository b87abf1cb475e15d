"""Activation functions and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.scope import scope
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import ArrayLike, as_array, axis, check_float, check_number, like, plain
from trtdsl.ops.promotion import per_channel
from trtdsl.optional import F, torch

# The TensorRT activation, with its alpha and beta, or else an expansion.
_PLAIN: dict[str, tuple[str, float, float] | Callable[[Tensor], Tensor]] = {
    "relu": ("RELU", 0, 0),
    "relu6": ("CLIP", 0, 6),
    "sigmoid": ("SIGMOID", 0, 0),
    "tanh": ("TANH", 0, 0),
    "softsign": ("SOFTSIGN", 0, 0),
    "selu": ("SELU", 1.6732632423543772, 1.0507009873554805),
    "hardsigmoid": ("HARD_SIGMOID", 1 / 6, 0.5),
    "hardswish": lambda x: x * apply(PlainActivation("hardsigmoid"), x),
    "silu": lambda x: x * x.sigmoid(),
    "mish": lambda x: x * apply(PlainActivation("tanh"), softplus(x)),
}


class Activation(Op):
    """The base of functions of one element. `ops` and `torch.nn.functional` name them alike."""

    def native(self) -> tuple[str, float, float]:
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        check_float(x)
        for role, value in self.arguments.items():
            if role not in ("function", "approximate"):
                check_number(role, value)
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        name, alpha, beta = self.native()
        layer = b.net.add_activation(x, getattr(b.trt.ActivationType, name))
        layer.alpha, layer.beta = alpha, beta
        return layer.get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        return getattr(F, self.kind)(
            x, **{k: v for k, v in self.arguments.items() if k != "function"}
        )


@dataclass(frozen=True, eq=False)
class PlainActivation(Activation, tag="activation"):
    function: str

    @property
    def kind(self) -> str:
        return self.function

    def infer(self, x: Spec) -> Spec:
        check_choice("function", self.function, _PLAIN)
        return super().infer(x)

    def expand(self, x: Tensor) -> Tensor | None:
        how = _PLAIN[self.function]
        return how(x) if callable(how) else None

    def native(self) -> Any:
        return _PLAIN[self.function]


@dataclass(frozen=True, eq=False)
class LeakyRelu(Activation, tag="leaky_relu"):
    negative_slope: float

    def native(self) -> tuple[str, float, float]:
        return "LEAKY_RELU", self.negative_slope, 0


@dataclass(frozen=True, eq=False)
class Elu(Activation, tag="elu"):
    alpha: float

    def native(self) -> tuple[str, float, float]:
        return "ELU", self.alpha, 0


@dataclass(frozen=True, eq=False)
class Hardtanh(Activation, tag="hardtanh"):
    min_val: float
    max_val: float

    def native(self) -> tuple[str, float, float]:
        return "CLIP", self.min_val, self.max_val


@dataclass(frozen=True, eq=False)
class Softplus(Activation, tag="softplus"):
    beta: float
    threshold: float

    def expand(self, x: Tensor) -> Tensor:
        with scope(precision="fp32"):  # the exponential overflows FP16 long before the threshold
            z = x * self.beta
            smooth = (relu(z) + e.log(e.exp(-e.abs(z)) + 1)) / self.beta
            return e.where(z > self.threshold, x, smooth)


@dataclass(frozen=True, eq=False)
class Gelu(Activation, tag="gelu"):
    approximate: str

    def infer(self, x: Spec) -> Spec:
        check_choice("approximate", self.approximate, ("none", "tanh"))
        return super().infer(x)

    def expand(self, x: Tensor) -> Tensor:
        if self.approximate == "none":
            return x * (e.erf(x / math.sqrt(2)) + 1) * 0.5
        return x * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        """In FP32, PyTorch's negative tail is off by a part in 600 on some processors."""
        return F.gelu(x.double(), approximate=self.approximate).to(x.dtype)


@dataclass(frozen=True, eq=False)
class Prelu(Op, tag="prelu"):
    weight: Array

    def infer(self, x: Spec) -> Spec:
        check_float(x)
        require(self.weight.ndim <= 1, "The weight must have one slope, or one for each channel.")
        if self.weight.size > 1:
            problem = f"The weight has {self.weight.size} slopes; the input needs as many channels."
            require_equal(x.shape[1] if x.ndim > 1 else 1, self.weight.size, problem)
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        shape = [self.weight.size if dim == 1 else 1 for dim in range(b.output.ndim)]
        slopes = b.constant(np.reshape(self.weight, shape), b.float_type)
        return b.net.add_parametric_relu(x, slopes).get_output(0)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return F.prelu(x, like(self.weight, x))


@dataclass(frozen=True, eq=False)
class Softmax(Op, tag="softmax"):
    dim: int

    def infer(self, x: Spec) -> Spec:
        check_float(x)
        axis(self.dim, x.ndim)
        return x

    def expand(self, x: Tensor) -> Tensor | None:
        return apply(Softmax(1), x[None])[0] if x.ndim == 1 else None  # TensorRT wants two axes

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        layer = b.net.add_softmax(x)
        layer.axes = 1 << axis(self.dim, b.output.ndim)
        return layer.get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        return getattr(F, self.kind)(x, self.dim)


@dataclass(frozen=True, eq=False)
class LogSoftmax(Softmax, tag="log_softmax"):
    def expand(self, x: Tensor) -> Tensor:
        with scope(precision="fp32"):
            x = x - x.amax(self.dim, keepdim=True)
            return x - e.log(e.exp(x).sum(self.dim, keepdim=True))


def _plain(name: str) -> Callable[..., Tensor]:
    def function(x: Tensor, inplace: bool = False) -> Tensor:
        return apply(PlainActivation(name), x)

    function.__name__, function.__doc__ = name, f"`torch.nn.functional.{name}`."
    return function


relu, relu6, sigmoid, tanh, softsign, selu, hardsigmoid, hardswish, silu, mish = map(_plain, _PLAIN)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return apply(LeakyRelu(plain(negative_slope)), x)


def elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return apply(Elu(plain(alpha)), x)


def hardtanh(
    x: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    return apply(Hardtanh(plain(min_val), plain(max_val)), x)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return apply(Softplus(plain(beta), plain(threshold)), x)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return apply(Gelu(approximate), x)


@operator
def prelu(x: Tensor, weight: ArrayLike) -> Tensor:
    if isinstance(weight, Tensor):
        check_tensors(x)
        return e.where(x > 0, x, x * per_channel(weight, x))
    return apply(Prelu(as_array(weight, "weight")), x)


@operator
def glu(x: Tensor, dim: int = -1) -> Tensor:
    check_tensors(x)
    values, gates = x.split([x.shape[axis(dim, x.ndim)] // 2] * 2, dim)
    return values * sigmoid(gates)


def softmax(x: Tensor, dim: int) -> Tensor:
    return apply(Softmax(plain(dim)), x)


def log_softmax(x: Tensor, dim: int) -> Tensor:
    return apply(LogSoftmax(plain(dim)), x)
