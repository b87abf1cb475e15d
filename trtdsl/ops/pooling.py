"""Max and average pooling over windows of a fixed size."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Protocol

from trtdsl.graph.apply import apply, apply_many
from trtdsl.graph.conditions import require, require_at_least
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import Ints, check_images, check_ints, pad_order, per_axis, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.padding import pad, padded
from trtdsl.ops.taps import largest_in
from trtdsl.optional import F, torch


@dataclass(frozen=True, eq=False)
class Pool(Op):
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    ceil_mode: bool

    @property
    def kind(self) -> str:
        return f"{self.tag}{len(self.kernel_size)}d"

    @property
    def reach(self) -> tuple[int, ...]:
        return self.kernel_size

    @property
    def end_padding(self) -> tuple[int, ...]:
        """`ceil_mode` as more padding at the end, short of a window that starts in the padding."""
        if not self.ceil_mode:
            return self.padding
        axes = zip(self.padding, self.stride, self.reach, strict=True)
        return tuple(min(padding + step - 1, reach - 1) for padding, step, reach in axes)

    def pooled(self, x: Spec) -> Spec:
        spatial = len(self.kernel_size)
        require(1 <= spatial <= 3, "kernel_size must have one to three sizes.")
        check_images(x, spatial)
        check_ints("kernel_size", self.kernel_size, spatial, 1)
        check_ints("stride", self.stride, spatial, 1)
        check_ints("padding", self.padding, spatial, 0)
        fits = all(2 * p <= k for p, k in zip(self.padding, self.kernel_size, strict=True))
        require(fits, "padding must be at most half of kernel_size.")
        return Spec((*x.shape[:2], *self.sizes(x.shape[2:])), x.dtype)

    def sizes(self, shape: Shape) -> Shape:
        axes = zip(shape, self.padding, self.end_padding, self.reach, self.stride, strict=True)
        return tuple(
            (n + before + after - reach) // step + 1 for n, before, after, reach, step in axes
        )

    def as_2d(self, x: Tensor, **more: Any) -> Tensor:
        """TensorRT has no one-dimensional pooling."""
        kernel, stride, padding = (1, *self.kernel_size), (1, *self.stride), (0, *self.padding)
        op = dataclasses.replace(self, kernel_size=kernel, stride=stride, padding=padding, **more)
        return apply(op, x.unsqueeze(2)).squeeze(2)

    def add_layer(self, b: Lowering, x: ITensor, kind: str) -> Any:
        layer = b.net.add_pooling_nd(x, getattr(b.trt.PoolingType, kind), self.kernel_size)
        layer.stride_nd = self.stride
        layer.pre_padding, layer.post_padding = self.padding, self.end_padding
        return layer


@dataclass(frozen=True, eq=False)
class MaxPool(Pool, tag="max_pool"):
    dilation: tuple[int, ...]
    return_indices: bool

    @property
    def reach(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True))

    def infer(self, x: Spec) -> Spec | tuple[Spec, Spec]:
        check_ints("dilation", self.dilation, len(self.kernel_size), 1)
        y = self.pooled(x)
        return (y, Spec(y.shape, "int64")) if self.return_indices else y

    def expand(self, x: Tensor) -> Tensor | list[Tensor] | None:
        if max(self.dilation) == 1 and not self.return_indices:
            return self.as_2d(x, dilation=(1, 1)) if x.ndim == 3 else None
        pairs = list(zip(self.padding, self.end_padding, strict=True))
        margins, count = pad_order(pairs), product(x.shape[2:])
        axes = zip(self.sizes(x.shape[2:]), self.stride, self.reach, self.dilation, strict=True)
        windows = [
            arange(n)[:, None] * step + arange(0, reach, gap) for n, step, reach, gap in axes
        ]
        places = arange(count).reshape(1, 1, *x.shape[2:]) - count  # so padding comes last, as 0
        largest, first = largest_in(
            windows, pad(x, margins, value=-math.inf), pad(places, margins), 0
        )
        return [largest, first + count] if self.return_indices else largest

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return self.add_layer(b, x, "MAX").get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        return getattr(F, self.kind)(x, **self.arguments)


@dataclass(frozen=True, eq=False)
class AvgPool(Pool, tag="avg_pool"):
    count_include_pad: bool
    divisor_override: int | None

    def infer(self, x: Spec) -> Spec:
        if self.divisor_override is not None:
            check_ints("divisor_override", (self.divisor_override,), 1, 1)
            require(x.ndim > 3, "avg_pool1d has no divisor_override.")
        y = self.pooled(x)
        for size, kernel in zip(x.shape[2:], self.kernel_size, strict=True) if x.ndim == 5 else ():
            problem = f"As in PyTorch, a kernel of {kernel} needs as large an input. Pad it first."
            require_at_least(size, kernel, problem)
        return y

    def expand(self, x: Tensor) -> Tensor | None:
        return self.as_2d(x) if x.ndim == 3 else None

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        overhangs = self.end_padding != self.padding and self.divisor_override is None
        # PyTorch may count the padding, but never what ceil_mode adds. TensorRT counts both or
        # neither, so there the padding becomes data.
        if pad_first := overhangs and self.count_include_pad and any(self.padding):
            x = padded(b, x, b.inputs[0], [(p, p) for p in (0, 0, *self.padding)])
        layer = self.add_layer(b, x, "AVERAGE")
        if pad_first:
            layer.pre_padding = [0] * len(self.padding)
            layer.post_padding = [
                e - p for e, p in zip(self.end_padding, self.padding, strict=True)
            ]
        if self.divisor_override is None:
            layer.average_count_excludes_padding = overhangs or not self.count_include_pad
            return layer.get_output(0)
        layer.average_count_excludes_padding = False
        factor = b.constant(math.prod(self.kernel_size) / self.divisor_override, b.float_type)
        factor, times = b.reshape(factor, (1,) * b.output.ndim), b.trt.ElementWiseOperation.PROD
        return b.net.add_elementwise(layer.get_output(0), factor, times).get_output(0)

    def reference(self, x: torch.Tensor) -> object:
        given = {name: value for name, value in self.arguments.items() if value is not None}
        return getattr(F, self.kind)(x.float(), **given).to(x.dtype)  # 3D has no FP16 on the CPU


class MaxPooling(Protocol):
    def __call__(
        self,
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any: ...


class AveragePooling(Protocol):
    def __call__(
        self,
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor: ...


def _window(n: int, kernel_size: Ints, stride: Ints | None, padding: Ints) -> tuple[Any, Any, Any]:
    stride = kernel_size if stride is None or plain(stride) == () else stride
    return per_axis(kernel_size, n), per_axis(stride, n), per_axis(padding, n)


def _max_pool(n: int) -> MaxPooling:
    def max_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = _window(n, kernel_size, stride, padding)
        op = MaxPool(*window, bool(ceil_mode), per_axis(dilation, n), bool(return_indices))
        return apply_many(op, x) if return_indices else apply(op, x)

    max_pool.__name__ = f"max_pool{n}d"
    return max_pool


def _avg_pool(n: int) -> AveragePooling:
    def avg_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        counting = bool(ceil_mode), bool(count_include_pad), plain(divisor_override)
        return apply(AvgPool(*_window(n, kernel_size, stride, padding), *counting), x)

    avg_pool.__name__ = f"avg_pool{n}d"
    return avg_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
