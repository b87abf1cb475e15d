"""Pooling to a given output size, in windows that may differ in size and overlap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trtdsl.graph.apply import apply, apply_many
from trtdsl.graph.conditions import require
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, Size, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_images, check_sizes, per_axis
from trtdsl.ops.constants import arange
from trtdsl.ops.elementwise import minimum
from trtdsl.ops.pooling import AvgPool
from trtdsl.ops.taps import largest_in, weighted_sum
from trtdsl.optional import F, torch

OutputSize: TypeAlias = "Size | Sequence[Size | None]"

_MAX_WINDOW = 64


@dataclass(frozen=True, eq=False)
class AdaptivePool(Op):
    output_size: tuple[Size | None, ...]

    @property
    def kind(self) -> str:
        return f"{self.tag}{len(self.output_size)}d"

    def sizes(self, shape: Shape) -> Shape:
        pairs = zip(shape[2:], self.output_size, strict=True)
        return tuple(old if new is None else new for old, new in pairs)

    def pooled(self, x: Spec) -> Spec:
        require(1 <= len(self.output_size) <= 3, "output_size must have one to three sizes.")
        check_images(x, len(self.output_size))
        check_sizes("output_size", self.sizes(x.shape))
        return Spec((*x.shape[:2], *self.sizes(x.shape)), x.dtype)

    def reference(self, x: torch.Tensor) -> Any:
        return getattr(F, self.kind)(x, **self.arguments | {"output_size": self.sizes(x.shape)})


@dataclass(frozen=True, eq=False)
class AdaptiveAvgPool(AdaptivePool, tag="adaptive_avg_pool"):
    def reference(self, x: torch.Tensor) -> object:
        """In 3D, PyTorch's CPU kernel would add up FP16 in FP16."""
        return super().reference(x.float()).to(x.dtype)

    def infer(self, x: Spec) -> Spec:
        return self.pooled(x)

    def window(self, shape: Shape) -> tuple[int, ...]:
        """That of the plain pooling that it equals, if there is a small one."""
        ratios = tuple(map(_whole_ratio, shape[2:], self.sizes(shape)))
        return ratios if 0 < int(product(ratios)) <= _MAX_WINDOW else ()

    def expand(self, x: Tensor) -> Tensor:
        sizes = self.sizes(x.shape)
        if all(size == 1 for size in sizes):
            return x.mean(list(range(2, x.ndim)), keepdim=True)
        if window := self.window(x.shape):
            return apply(AvgPool(window, window, (0,) * len(sizes), False, True, None), x)
        for dim, size in enumerate(sizes, 2):
            if size != x.shape[dim]:
                places, ends = _windows(x.shape[dim], size)
                x = weighted_sum(x, dim, minimum(places, ends - 1), (places < ends).to("float32"))
        return x


@dataclass(frozen=True, eq=False)
class AdaptiveMaxPool(AdaptivePool, tag="adaptive_max_pool"):
    return_indices: bool

    def infer(self, x: Spec) -> Spec | tuple[Spec, Spec]:
        y = self.pooled(x)
        return (y, Spec(y.shape, "int64")) if self.return_indices else y

    def expand(self, x: Tensor) -> Tensor | list[Tensor]:
        count = product(x.shape[2:])
        spans = map(_windows, x.shape[2:], self.sizes(x.shape))
        windows = [minimum(places, ends - 1) for places, ends in spans]
        largest, first = largest_in(windows, x, arange(count).reshape(1, 1, *x.shape[2:]), count)
        return [largest, first] if self.return_indices else largest


def _whole_ratio(size: Size, output: Size) -> int:
    """`size / output` if that is a fixed whole number, else 0."""
    ratio = size // output
    return ratio if isinstance(ratio, int) and ratio * output == size else 0


def _windows(size: Size, output: Size) -> tuple[Tensor, Tensor]:
    """For each output, the places from its window's start on, and where its window ends."""
    at = arange(output)[:, None]
    widest = size if output == 1 else (size + output - 1) // output + 1
    return at * size // output + arange(widest), (at * size + (size + output - 1)) // output


def _average(n: int) -> Callable[..., Tensor]:
    def pool(x: Tensor, output_size: OutputSize) -> Tensor:
        return apply(AdaptiveAvgPool(per_axis(output_size, n)), x)

    pool.__name__ = f"adaptive_avg_pool{n}d"
    return pool


def _max(n: int) -> Callable[..., Any]:
    def pool(x: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        op = AdaptiveMaxPool(per_axis(output_size, n), bool(return_indices))
        return apply_many(op, x) if return_indices else apply(op, x)

    pool.__name__ = f"adaptive_max_pool{n}d"
    return pool


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_average, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_max, (1, 2, 3))
