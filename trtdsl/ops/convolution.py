"""Convolution and transposed convolution, in one to three dimensions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Size, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor, spec_of
from trtdsl.ops.arguments import (
    ArrayLike,
    Ints,
    as_array,
    check_images,
    check_ints,
    check_vector,
    fixed,
    like,
    optional_array,
    pad_order,
    per_axis,
    plain,
)
from trtdsl.ops.patches import convolved, deconvolved
from trtdsl.ops.promotion import per_channel
from trtdsl.ops.quantisation import channel_scales
from trtdsl.optional import F, torch

Padding: TypeAlias = int | str | Sequence[int | tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Filter(Op):
    """What the two kinds of convolution share."""

    weight: Array
    bias: Array | None
    stride: tuple[int, ...]
    padding: Any
    dilation: tuple[int, ...]
    groups: int
    int8: bool = dataclasses.field(default=False, kw_only=True)
    """Whether the weights are rounded to INT8, with a scale for each output channel."""

    output_axis: ClassVar[int]

    @property
    def spatial(self) -> int:
        return self.weight.ndim - 2

    @property
    def reach(self) -> list[int]:
        """The kernel's extent on each axis, with its dilation."""
        return [(k - 1) * d + 1 for k, d in zip(self.weight.shape[2:], self.dilation, strict=True)]

    @property
    def is_pointwise(self) -> bool:
        return max(*self.weight.shape[2:], *self.stride) == 1

    def check(self, x: Spec) -> None:
        require(1 <= self.spatial <= 3, "The weight must have 3, 4 or 5 dimensions.")
        check_images(x, self.spatial)
        check_ints("stride", self.stride, self.spatial, 1)
        check_ints("dilation", self.dilation, self.spatial, 1)
        check_ints("groups", (self.groups,), 1, 1)
        require(len(self.weight) % self.groups == 0, "groups must divide the weight's first size.")

    def check_channels(self, x: Spec, inputs: int, outputs: int) -> None:
        problem = f"The weight takes {inputs} channels, but the input has {x.shape[1]}."
        require_equal(x.shape[1], inputs, problem)
        check_vector("bias", self.bias, outputs)

    def as_2d(self, x: Tensor, **more: Any) -> Tensor:
        """TensorRT has no one-dimensional convolution."""
        weight, stride, dilation = self.weight[:, :, None], (1, *self.stride), (1, *self.dilation)
        op = dataclasses.replace(self, weight=weight, stride=stride, dilation=dilation, **more)
        return apply(op, x.unsqueeze(2)).squeeze(2)

    def reference(self, x: torch.Tensor) -> object:
        """Summed in FP32: on CPUs with AMX, PyTorch gets some strided ones wrong in BF16."""
        weight = self.weight
        if self.int8:
            scales = channel_scales(weight, self.output_axis)
            weight = np.round(weight / scales) * scales
        bias = None if self.bias is None else like(self.bias, x).float()
        return self.convolve(x.float(), like(weight, x).float(), bias).to(x.dtype)

    def convolve(self, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> Any:
        raise NotImplementedError

    def add_layer(self, b: Lowering, add: Any, x: ITensor) -> Any:
        weights = b.weights(None if self.int8 else self.weight), b.weights(self.bias)
        if self.int8:
            scales = channel_scales(self.weight, self.output_axis).ravel()
            kernel = b.through_int8(b.constant(self.weight, b.float_type), scales, self.output_axis)
        layer = add(x, b.output.shape[1], self.weight.shape[2:], *weights)
        if self.int8:
            layer.set_input(1, kernel)
        return layer

    def configure(self, layer: Any, before: Sequence[int], after: Sequence[int]) -> ITensor:
        layer.stride_nd, layer.dilation_nd = self.stride, self.dilation
        layer.pre_padding, layer.post_padding = before, after
        layer.num_groups = self.groups
        return layer.get_output(0)


@dataclass(frozen=True, eq=False)
class Conv(Filter, tag="conv"):
    """`padding` is "same", "valid", or for each axis a number or a pair (before, after)."""

    output_axis = 0

    @property
    def kind(self) -> str:
        return f"conv{self.spatial}d"

    @property
    def margins(self) -> tuple[tuple[int, int], ...]:
        if self.padding == "same":
            return tuple(((reach - 1) // 2, reach // 2) for reach in self.reach)
        padding = (0,) * self.spatial if self.padding == "valid" else self.padding
        return tuple(pair if isinstance(pair, tuple) else (pair, pair) for pair in padding)

    def infer(self, x: Spec) -> Spec:
        self.check(x)
        self.check_channels(x, self.weight.shape[1] * self.groups, len(self.weight))
        if not isinstance(self.padding, tuple):
            check_choice("padding", self.padding, ("same", "valid"))
            require(self.padding == "valid" or max(self.stride) == 1, "'same' needs a stride of 1.")
        for side in zip(*self.margins, strict=True):
            check_ints("padding", side, self.spatial, 0)
        axes = zip(x.shape[2:], self.margins, self.reach, self.stride, strict=True)
        sizes = [(size + sum(pair) - reach) // step + 1 for size, pair, reach, step in axes]
        return Spec((x.shape[0], len(self.weight), *sizes), x.dtype)

    def expand(self, x: Tensor) -> Tensor | None:
        return self.as_2d(x, padding=(0, *self.margins)) if self.spatial == 1 else None

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        layer = self.add_layer(b, b.net.add_convolution_nd, x)
        return self.configure(layer, *zip(*self.margins, strict=True))

    def convolve(self, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> Any:
        before, after = zip(*self.margins, strict=True)
        if before != after:
            x, before = F.pad(x, pad_order(self.margins)), (0,)
        function = getattr(F, self.kind)
        return function(x, weight, bias, self.stride, before, self.dilation, self.groups)

    def flops(self, inputs: Sequence[Spec], output: Spec) -> Size:
        return 2 * product(output.shape) * math.prod(self.weight.shape[1:])


@dataclass(frozen=True, eq=False)
class ConvTranspose(Filter, tag="conv_transpose"):
    output_padding: tuple[int, ...]

    output_axis = 1

    @property
    def kind(self) -> str:
        return f"conv_transpose{self.spatial}d"

    def infer(self, x: Spec) -> Spec:
        self.check(x)
        self.check_channels(x, len(self.weight), channels := self.weight.shape[1] * self.groups)
        check_ints("padding", self.padding, self.spatial, 0)
        check_ints("output_padding", self.output_padding, self.spatial, 0)
        sizes = []
        for dim, extra in enumerate(self.output_padding):
            limit = max(self.stride[dim], self.dilation[dim])
            require(extra < limit, "output_padding must be less than the stride or the dilation.")
            spread = (x.shape[dim + 2] - 1) * self.stride[dim]
            sizes.append(spread + self.reach[dim] - 2 * self.padding[dim] + extra)
        return Spec((x.shape[0], channels, *sizes), x.dtype)

    def expand(self, x: Tensor) -> Tensor | None:
        if self.spatial == 1:
            extra = (0, *self.output_padding)
            return self.as_2d(x, padding=(0, *self.padding), output_padding=extra)
        # TensorRT can't both stride and dilate, and it only trims the result. A larger kernel with
        # zeros in it does the same work.
        only_trims = all(np.less_equal(self.output_padding, self.padding))
        if only_trims and 1 in (max(self.stride), max(self.dilation)):
            return None
        extent = np.add(self.reach, self.output_padding)
        kernel = np.zeros((*self.weight.shape[:2], *extent), self.weight.dtype)
        taps: Any = (..., *map(slice, [0] * self.spatial, self.reach, self.dilation))
        kernel[taps] = self.weight
        ones, zeros = (1,) * self.spatial, (0,) * self.spatial
        return apply(
            dataclasses.replace(self, weight=kernel, dilation=ones, output_padding=zeros), x
        )

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        layer = self.add_layer(b, b.net.add_deconvolution_nd, x)
        after = plain(np.subtract(self.padding, self.output_padding))
        return self.configure(layer, self.padding, after)

    def convolve(self, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> Any:
        arguments = self.arguments | {"weight": weight, "bias": bias}
        del arguments["int8"]
        return getattr(F, self.kind)(x, **arguments)

    def flops(self, inputs: Sequence[Spec], output: Spec) -> Size:
        return 2 * product(inputs[0].shape) * math.prod(self.weight.shape[1:])


class Convolution(Protocol):
    def __call__(
        self,
        x: Tensor,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor: ...


class TransposedConvolution(Protocol):
    def __call__(
        self,
        x: Tensor,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor: ...


def _parameters(weight: ArrayLike, bias: ArrayLike | None, n: int) -> tuple[Array, Array | None]:
    kernel = as_array(weight, "weight")
    require(kernel.ndim == n + 2, f"The weight must have {n + 2} dimensions, not {kernel.shape}.")
    return kernel, optional_array(bias, "bias")


def _stand_in(x: Tensor, weight: Tensor, stride: Any, dilation: Any) -> Array:
    """Checks a convolution whose weight is computed, and gives an array of its kernel's shape."""
    check_tensors(x)
    check_images(spec_of(x), n := len(stride))
    require(weight.ndim == n + 2, f"The weight must have {n + 2} dimensions.")
    check_ints("stride", stride, n, 1)
    check_ints("dilation", dilation, n, 1)
    return np.zeros((1, 1, *(fixed(size, "The kernel's size") for size in weight.shape[2:])))


def _shifted(y: Tensor, bias: ArrayLike | None) -> Tensor:
    return y if bias is None else y + per_channel(bias, y)


def _conv(n: int) -> Convolution:
    def conv(
        x: Tensor,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        margins = padding if isinstance(padding, str) else per_axis(padding, n)
        geometry = per_axis(stride, n), margins, per_axis(dilation, n), plain(groups)
        if isinstance(weight, Tensor):
            pairs = Conv(_stand_in(x, weight, geometry[0], geometry[2]), None, *geometry).margins
            return _shifted(convolved(x, weight, geometry[0], pairs, *geometry[2:]), bias)
        if isinstance(bias, Tensor):
            return _shifted(conv(x, weight, None, stride, padding, dilation, groups), bias)
        kernel, shift = _parameters(weight, bias, n)
        return apply(Conv(kernel, shift, *geometry), x)

    conv.__name__ = f"conv{n}d"
    return operator(conv)


def _conv_transpose(n: int) -> TransposedConvolution:
    def conv_transpose(
        x: Tensor,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        geometry = per_axis(stride, n), per_axis(padding, n), per_axis(dilation, n), plain(groups)
        extra = per_axis(output_padding, n)
        if isinstance(weight, Tensor):
            _stand_in(x, weight, geometry[0], geometry[2])
            return _shifted(deconvolved(x, weight, (*geometry[:3], extra), groups), bias)
        if isinstance(bias, Tensor):
            y = conv_transpose(x, weight, None, stride, padding, extra, groups, dilation)
            return _shifted(y, bias)
        kernel, shift = _parameters(weight, bias, n)
        return apply(ConvTranspose(kernel, shift, *geometry, extra), x)

    conv_transpose.__name__ = f"conv_transpose{n}d"
    return operator(conv_transpose)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))
