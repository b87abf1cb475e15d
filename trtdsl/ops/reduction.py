"""Reductions, and finding the largest or smallest elements."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, apply_many, check_tensors, operator
from trtdsl.graph.conditions import require, require_at_least
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size, bounds, product
from trtdsl.graph.spec import FLOATS, Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import Ints, axis, check_float, check_sizes, flat, plain
from trtdsl.ops.elementwise import eq, sqrt, sub
from trtdsl.ops.promotion import cast
from trtdsl.optional import torch

_OPERATIONS = {"sum": "SUM", "mean": "AVG", "prod": "PROD", "amax": "MAX", "amin": "MIN"}
_MAX_K = 3840


@dataclass(frozen=True, eq=False)
class Reduce(Op, tag="reduce"):
    function: str
    dim: tuple[int, ...]
    keepdim: bool

    @property
    def kind(self) -> str:
        return self.function

    @property
    def needs_fp32(self) -> bool:
        return self.function in ("sum", "mean", "prod")

    def infer(self, x: Spec) -> Spec:
        check_choice("function", self.function, _OPERATIONS)
        if self.function == "mean":
            check_float(x)
        dims = {axis(dim, x.ndim) for dim in self.dim}
        require(0 < len(dims) == len(self.dim), "dim must name one or more axes, each once.")
        kept = [
            1 if d in dims else n for d, n in enumerate(x.shape) if self.keepdim or d not in dims
        ]
        return Spec(tuple(kept), x.dtype)

    def expand(self, x: Tensor) -> Tensor | None:
        return cast(apply(self, cast(x, "int32")), "bool") if x.dtype == "bool" else None

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        axes = builtins.sum(1 << dim % b.inputs[0].ndim for dim in self.dim)
        operation = getattr(b.trt.ReduceOperation, _OPERATIONS[self.function])
        return b.net.add_reduce(x, operation, axes, self.keepdim).get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        if self.function != "prod":
            return getattr(torch, self.function)(x, self.dim, self.keepdim)
        for dim in self.dim:
            x = x.prod(dim, keepdim=True)
        return x if self.keepdim else x.squeeze(self.dim)


@dataclass(frozen=True, eq=False)
class TopK(Op, tag="topk"):
    k: Size
    dim: int
    largest: bool

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        check_sizes("k", (self.k,))
        dim = axis(self.dim, x.ndim)
        require(x.dtype != "bool", "The input must be numbers. Use ops.cast.")
        require_at_least(x.shape[dim], self.k, f"k is more than the size of axis {dim}.")
        require(bounds(self.k)[0] <= _MAX_K, f"TensorRT finds at most {_MAX_K} elements.")
        shape = (*x.shape[:dim], self.k, *x.shape[dim + 1 :])
        return Spec(shape, x.dtype), Spec(shape, "int64")

    def expand(self, x: Tensor) -> tuple[Tensor, Tensor] | None:
        """TensorRT 8.6 ranks only floats, which don't hold every integer."""
        if x.dtype in FLOATS or self.k != 1:
            return None
        best = (amax if self.largest else amin)(x, self.dim, keepdim=True)
        return best, argmax(cast(eq(x, best), "float32"), self.dim, keepdim=True)

    def lower(self, b: Lowering, x: ITensor) -> list[ITensor]:
        shape, dim = b.inputs[0].shape, self.dim % b.output.ndim
        if flattened := not 2 <= len(shape) <= 4:  # above that, 8.6 ranks only the first sample
            x = b.reshape(x, (product(shape[:dim]), shape[dim], product(shape[dim + 1 :])))
        operation = b.trt.TopKOperation.MAX if self.largest else b.trt.TopKOperation.MIN
        k = self.k if isinstance(self.k, int) else 1
        layer = b.net.add_topk(x, operation, k, 1 << (1 if flattened else dim))
        if k != self.k:
            layer.set_input(1, b.reshape(b.sizes([self.k]), ()))
        results = [layer.get_output(0), layer.get_output(1)]
        return [b.reshape(y, b.output.shape) for y in results] if flattened else results

    def reference(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.k == 1:
            return tuple(x.max(self.dim, True) if self.largest else x.min(self.dim, True))
        ranked = x.sort(dim=self.dim, descending=self.largest, stable=True)
        return tuple(part.narrow(self.dim, 0, int(self.k)) for part in ranked)


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


class Reduction(Protocol):
    def __call__(self, x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor: ...


def _reduction(name: str, function: str, prepare: Callable[[Tensor], Tensor]) -> Reduction:
    def reduce(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
        check_tensors(x)
        dims = tuple(range(x.ndim)) if dim is None else flat([dim])
        return apply(Reduce(function, dims, bool(keepdim)), prepare(x)) if x.ndim else prepare(x)

    reduce.__name__, reduce.__doc__ = name, f"`torch.{name}`."
    return operator(reduce)


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype in FLOATS else cast(x, "int64")


sum, prod = (_reduction(name, name, _widened) for name in ("sum", "prod"))
mean, amax, amin = (_reduction(name, name, lambda x: x) for name in ("mean", "amax", "amin"))
any = _reduction("any", "amax", lambda x: cast(x, "bool"))
all = _reduction("all", "amin", lambda x: cast(x, "bool"))


@operator
def var(
    x: Tensor, dim: Ints | None = None, *, correction: float = 1, keepdim: bool = False
) -> Tensor:
    with scope(precision="fp32"):
        centre = mean(x, dim, keepdim=True)
        count = product(x.shape) // product(centre.shape)
        deviation = x - centre
        freedom = count - correction if isinstance(correction, int) else sub(count, correction)
        return sum(deviation * deviation, dim, keepdim) / freedom


def std(
    x: Tensor, dim: Ints | None = None, *, correction: float = 1, keepdim: bool = False
) -> Tensor:
    with scope(precision="fp32"):
        return sqrt(var(x, dim, correction=correction, keepdim=keepdim))


def topk(x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    """The `k` largest elements and their indices. They are always sorted."""
    return Ranked(*apply_many(TopK(plain(k), plain(dim), bool(largest)), x))


@operator
def max(x: Tensor, dim: int, keepdim: bool = False) -> Ranked:
    return _best(x, dim, keepdim, largest=True)


@operator
def min(x: Tensor, dim: int, keepdim: bool = False) -> Ranked:
    return _best(x, dim, keepdim, largest=False)


@operator
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _best(x, dim, keepdim, largest=True).indices


@operator
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _best(x, dim, keepdim, largest=False).indices


def _best(x: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Ranked:
    check_tensors(x)
    if dim is None:
        shape = (1,) * x.ndim if keepdim else ()
        return Ranked(*(part.reshape(shape) for part in topk(x.flatten(), 1, 0, largest)))
    return Ranked(*(part if keepdim else part.squeeze(dim) for part in topk(x, 1, dim, largest)))
