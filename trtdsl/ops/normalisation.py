"""Batch, instance, group and layer normalisation. Their statistics are always taken in FP32."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require, require_at_least, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, bounds, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import (
    ArrayLike,
    Ints,
    as_array,
    check_float,
    check_ints,
    check_number,
    check_vector,
    fixed,
    flat,
    like,
    optional_array,
    plain,
)
from trtdsl.ops.constants import constant
from trtdsl.ops.elementwise import add, maximum, mul, rsqrt
from trtdsl.ops.promotion import Operand, is_computed, per_channel
from trtdsl.optional import F, torch


@dataclass(frozen=True, eq=False)
class Norm(Op):
    weight: Array | None
    bias: Array | None
    eps: float

    @property
    def needs_fp32(self) -> bool:
        return True

    def check_channels(self, x: Spec, least_ndim: int) -> int:
        check_float(x)
        check_number("eps", self.eps)
        require(x.ndim >= least_ndim, f"The input needs at least {least_ndim} dimensions.")
        channels = fixed(x.shape[1], "The number of channels")
        for role, array in self.arrays.items():
            check_vector(f"For {channels} channels, {role}", array, channels)
        return channels

    def affine(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The weight and bias in double precision, with their defaults filled in."""
        scale = np.ones(shape) if self.weight is None else self.weight.astype(np.float64)
        shift = np.zeros(shape) if self.bias is None else self.bias.astype(np.float64)
        return scale.reshape(shape), shift.reshape(shape)


@dataclass(frozen=True, eq=False)
class BatchNorm(Norm, tag="batch_norm"):
    running_mean: Array
    running_var: Array

    def scale_and_shift(self) -> tuple[Array, Array]:
        weight, bias = self.affine(self.running_mean.shape)
        scale = weight / np.sqrt(self.running_var.astype(np.float64) + self.eps)
        return scale, bias - self.running_mean.astype(np.float64) * scale

    def infer(self, x: Spec) -> Spec:
        self.check_channels(x, 2)
        is_positive = (self.running_var.astype(np.float64) + self.eps > 0).all()
        require(is_positive, "running_var + eps must be above 0. The weights may be damaged.")
        return x

    def expand(self, x: Tensor) -> Tensor:
        shape = (1, -1) + (1,) * (x.ndim - 2)
        scale, shift = (constant(part.reshape(shape)) for part in self.scale_and_shift())
        with scope(precision="fp32"):
            return (x * scale + shift).to(x.dtype)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        arrays = (like(a, x) for a in (self.running_mean, self.running_var, self.weight, self.bias))
        mean, variance, weight, bias = arrays
        return torch.batch_norm(x, weight, bias, mean, variance, False, 0.0, self.eps, False)


@dataclass(frozen=True, eq=False)
class InstanceNorm(Norm, tag="instance_norm"):
    def infer(self, x: Spec) -> Spec:
        self.check_channels(x, 3)
        for_statistics = "There must be more than one element in each channel. Use a larger input."
        require_at_least(product(x.shape[2:]), 2, for_statistics)
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return _per_channel(self, b, x, groups=1)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return F.instance_norm(
            x, weight=like(self.weight, x), bias=like(self.bias, x), eps=self.eps
        )


@dataclass(frozen=True, eq=False)
class GroupNorm(Norm, tag="group_norm"):
    num_groups: int

    def infer(self, x: Spec) -> Spec:
        channels = self.check_channels(x, 2)
        check_ints("num_groups", (self.num_groups,), 1, 1)
        require(channels % self.num_groups == 0, f"num_groups must divide the {channels} channels.")
        return x

    def expand(self, x: Tensor) -> Tensor | None:
        # TensorRT takes one group for instance norm, and refuses several groups of one element.
        may_be_single = self.num_groups == x.shape[1] and bounds(product(x.shape[2:]))[0] <= 1
        if x.shape[1] != 1 and (self.num_groups == 1 or may_be_single):
            return self.by_rows(x)
        with scope(precision="fp32"):
            return apply(self, x[..., None])[..., 0] if x.ndim == 2 else None

    def by_rows(self, x: Tensor) -> Tensor:
        scale, shift = self.affine((int(x.shape[1]),) + (1,) * (x.ndim - 2))
        with scope(precision="fp32"):
            rows = x.reshape(x.shape[0] * self.num_groups, 1, -1)
            y = group_norm(rows, 1, eps=self.eps).reshape(x.shape)
            return (y * scale + shift).to(x.dtype)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return _per_channel(self, b, x, self.num_groups)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = like(self.weight, x), like(self.bias, x)
        if x.shape[1:].numel() == self.num_groups:  # PyTorch would leave 1e-5 of a lone element
            x = x - x
        return torch.group_norm(x, self.num_groups, weight, bias, self.eps)


@dataclass(frozen=True, eq=False)
class LayerNorm(Norm, tag="layer_norm"):
    normalized_shape: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        check_float(x)
        check_number("eps", self.eps)
        shape = self.normalized_shape
        check_ints("normalized_shape", shape, len(shape), 1)
        problem = f"The input's shape must end in normalized_shape, {shape}."
        require(0 < len(shape) <= x.ndim, problem)
        for size, wanted in zip(x.shape[-len(shape) :], shape, strict=True):
            require_equal(size, wanted, problem)
        for role, array in self.arrays.items():
            require(array.shape == shape, f"{role} must have the shape {shape}.")
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        kept = b.output.ndim - len(self.normalized_shape)
        scale, shift = self.affine((1,) * kept + self.normalized_shape)
        return b.normalise(x, scale, shift, (1 << b.output.ndim) - (1 << kept), 1, self.eps)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = like(self.weight, x), like(self.bias, x)
        return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


def _per_channel(op: Norm, b: Lowering, x: ITensor, groups: int) -> ITensor:
    shape = b.output.shape
    extra = (1,) * (4 - len(shape))  # TensorRT 8.6 wants four dimensions
    ndim = len(shape + extra)
    scale, shift = op.affine((1, int(shape[1])) + (1,) * (ndim - 2))
    x = b.reshape(x, shape + extra) if extra else x
    y = b.normalise(x, scale, shift, (1 << ndim) - 4, groups, op.eps)
    return b.reshape(y, shape) if extra else y


def written_out(
    op: InstanceNorm | GroupNorm | LayerNorm, x: Tensor, dim: Ints, view: Shape | None
) -> Tensor:
    """A norm in plain layers, with statistics along `dim` of `x`, or of its reshape to `view`."""
    if isinstance(op, LayerNorm):
        scale, shift = op.affine(op.normalized_shape)
    else:
        scale, shift = op.affine((int(x.shape[1]),) + (1,) * (x.ndim - 2))
    with scope(precision="fp32"):
        wide = x.to("float32")
        rows = wide.reshape(view) if view else wide
        centred = rows - rows.mean(dim, keepdim=True)
        y = centred * rsqrt((centred * centred).mean(dim, keepdim=True) + op.eps)
        y = y.reshape(x.shape) if view else y
        return (y * scale + shift).to(x.dtype)


def _affine(weight: ArrayLike | None, bias: ArrayLike | None) -> tuple[Array | None, Array | None]:
    return optional_array(weight, "weight"), optional_array(bias, "bias")


def _scaled(y: Tensor, weight: Operand, bias: Operand, by_channel: bool = True) -> Tensor:
    """For a weight or a bias that is computed."""
    for join, part in ((mul, weight), (add, bias)):
        if part is not None:
            y = join(y, per_channel(part, y) if by_channel else part).to(y.dtype)
    return y


@operator
def batch_norm(
    x: Tensor,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    require(not training, "An engine only does inference, so training must be False.")
    if is_computed(running_mean, running_var, weight, bias):
        check_tensors(x)
        with scope(precision="fp32"):
            mean, variance = (per_channel(part, x) for part in (running_mean, running_var))
            return _scaled((x - mean) * rsqrt(variance + eps), weight, bias)
    statistics = as_array(running_mean, "running_mean"), as_array(running_var, "running_var")
    return apply(BatchNorm(*_affine(weight, bias), plain(eps), *statistics), x)


@operator
def instance_norm(
    x: Tensor,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if is_computed(weight, bias):
        return _scaled(instance_norm(x, eps=eps), weight, bias)
    return apply(InstanceNorm(*_affine(weight, bias), plain(eps)), x)


@operator
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if is_computed(weight, bias):
        return _scaled(group_norm(x, num_groups, eps=eps), weight, bias)
    return apply(GroupNorm(*_affine(weight, bias), plain(eps), plain(num_groups)), x)


@operator
def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if is_computed(weight, bias):
        return _scaled(layer_norm(x, normalized_shape, eps=eps), weight, bias, by_channel=False)
    return apply(LayerNorm(*_affine(weight, bias), plain(eps), flat([normalized_shape])), x)


@operator
def rms_norm(
    x: Tensor, normalized_shape: Ints, weight: Operand | None = None, eps: float | None = None
) -> Tensor:
    check_tensors(x)
    shape = flat([normalized_shape])
    with scope(precision="fp32"):
        wide = x.to("float32").expand(x.shape[: x.ndim - len(shape)] + shape)
        power = (wide * wide).mean(range(-len(shape), 0), keepdim=True)
        y = wide * rsqrt(power + (2.0**-23 if eps is None else eps))
        return _scaled(y, weight, None, by_channel=False).to(x.dtype)


@operator
def normalize(x: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`."""
    require(0 < p < np.inf, "p must be a finite number above 0.")
    with scope(precision="fp32"):
        return x / maximum((abs(x) ** p).sum(dim, keepdim=True) ** (1 / p), eps)
