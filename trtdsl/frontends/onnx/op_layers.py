"""ONNX's convolutions, products, norms and activations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.errors import check_choice
from trtdsl.frontends.onnx.op_pooling import margins_of, padded
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.values import (
    Value,
    decimal,
    number,
    optional_weight,
    reshaped,
    tensor,
    weight,
)
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import all_fixed, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import axis as axis_of
from trtdsl.ops.arguments import fixed
from trtdsl.ops.indexing import sliced

Ints = Sequence[int] | None

_MOST_ZEROS = 8
_SELU = 1.6732632423543772, 1.0507009873554805


def _plain(function: Callable[[Tensor], Tensor]) -> Callable[[Value], Tensor]:
    return lambda x: function(tensor(x))


for _name in ("HardSwish", "Mish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"):
    converts(_name)(_plain(getattr(ops, _name.lower())))


def _kernel(x: Tensor, w: Value, kernel_shape: Ints) -> Any:
    kernel = weight(w, "weight")
    require(3 <= kernel.ndim == x.ndim <= 5, "Its input and weight need 3, 4 or 5 dimensions.")
    is_right = kernel_shape is None or tuple(kernel_shape) == kernel.shape[2:]
    require(is_right, f"Its kernel_shape isn't that of its weight, {kernel.shape}.")
    return kernel


@converts("Conv")
def conv(
    data: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    kernel = _kernel(x := tensor(data), w, kernel_shape)
    strides, dilations = (each or [1] * (x.ndim - 2) for each in (strides, dilations))
    reach = [(k - 1) * d + 1 for k, d in zip(kernel.shape[2:], dilations, strict=True)]
    margins = margins_of(x, auto_pad, pads, reach, strides)
    if not all(map(all_fixed, margins)):
        x, margins = padded(x, margins), [(0, 0)] * len(margins)
    padding = [before if before == after else (before, after) for before, after in margins]
    function = getattr(ops, f"conv{x.ndim - 2}d")
    return function(x, kernel, optional_weight(b, "bias"), strides, padding, dilations, group)


@converts("ConvTranspose")
def conv_transpose(
    data: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    """PyTorch's form trims both ends alike, so what more the end loses is sliced off."""
    kernel, rank = _kernel(x := tensor(data), w, kernel_shape), data.ndim - 2
    check_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    strides, dilations = (each or [1] * rank for each in (strides, dilations))
    padding, extras = [], []
    for dim, (size, step) in enumerate(zip(x.shape[2:], strides, strict=True)):
        extra = output_padding[dim] if output_padding else 0
        before, after = pads[dim::rank] if pads else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[dim - rank] if output_shape else size * step
            whole = (size - 1) * step + extra + (kernel.shape[2 + dim] - 1) * dilations[dim] + 1
            total = fixed(whole - wanted, "With an output_shape, the padding")
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append(before)
        extras.append(extra + before - after)
    kept = np.clip(extras, 0, np.maximum(strides, dilations) - 1)
    zeros = np.maximum(-((kept - extras) // dilations), 0)  # taps that reach a longer output
    require(zeros.max() <= _MOST_ZEROS, "Its output is far larger than its kernel can fill.")
    kernel = np.pad(kernel, [(0, count) for count in (0, 0, *zeros)]) if zeros.any() else kernel
    function = getattr(ops, f"conv_transpose{rank}d")
    y = function(x, kernel, optional_weight(b, "bias"), strides, padding, kept, group, dilations)
    for dim, excess in enumerate(kept + zeros * dilations - extras, 2):
        y = sliced(y, dim, None, -int(excess)) if excess else y
    return y


@converts("MatMul")
def matmul(a: Value, b: Value) -> Tensor:
    if isinstance(b, np.ndarray) and b.ndim == 2:
        return ops.linear(tensor(a), weight(b, "weight").T)
    return ops.matmul(tensor(a), tensor(b))


@converts("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    x = tensor(a).transpose(-2, -1) if transA and a.ndim > 1 else tensor(a)
    c = c if beta else None
    if isinstance(b, np.ndarray):
        matrix, bias = weight(b if transB else b.T, "weight") * np.float32(alpha), None
        if isinstance(c, np.ndarray) and c.size == len(matrix) and c.shape[-1:] == (c.size,):
            bias, c = weight(c, "bias").ravel() * np.float32(beta), None
        y = ops.linear(x, matrix, bias)
    else:
        y = x @ (tensor(b).transpose(0, 1) if transB else tensor(b))
        y = y if alpha == 1 else y * alpha
    return y if c is None else y + (tensor(c) if beta == 1 else tensor(c) * beta)


@converts("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int,
) -> Tensor:
    require(not training_mode and outputs == 1, "It is in training mode. Export it for inference.")
    statistics = weight(mean, "mean"), weight(variance, "variance")
    affine = weight(scale, "scale"), weight(bias, "bias")
    return ops.batch_norm(tensor(x), *statistics, *affine, eps=epsilon)


def _affine(norm: Callable[..., Tensor], scale: Value, bias: Value | None, shape: Any) -> Tensor:
    """`norm(weight, bias)`. Where they are computed as the model runs, they take that shape."""
    if isinstance(scale, np.ndarray) and (bias is None or isinstance(bias, np.ndarray)):
        return norm(weight(scale, "scale"), optional_weight(bias, "bias"))
    y = norm(None, None) * reshaped(tensor(scale), shape)
    return y if bias is None else y + reshaped(tensor(bias), shape)


@converts("InstanceNormalization")
def instance_norm(data: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Tensor:
    x = tensor(data)
    shape = (-1, *[1] * (x.ndim - 2))
    return _affine(
        lambda w, b: ops.instance_norm(x, weight=w, bias=b, eps=epsilon), scale, bias, shape
    )


@converts("GroupNormalization")
def group_norm(
    data: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    x = tensor(data)
    if opset < 21:  # which has one of each for a group
        count = fixed(x.shape[1], "The number of channels") // num_groups
        scale, bias = weight(scale, "scale").repeat(count), weight(bias, "bias").repeat(count)
    shape = (-1, *[1] * (x.ndim - 2))
    return _affine(lambda w, b: ops.group_norm(x, num_groups, w, b, epsilon), scale, bias, shape)


@converts("LayerNormalization")
def layer_norm(
    data: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    x = tensor(data)
    dims = list(range(axis_of(axis, x.ndim), x.ndim))
    shape = tuple(fixed(x.shape[dim], "A size that it normalises") for dim in dims)
    if all(part is None or part.shape == shape for part in (scale, bias)):
        y = _affine(lambda w, b: ops.layer_norm(x, shape, w, b, epsilon), scale, bias, shape)
    else:
        y = ops.layer_norm(x, shape, eps=epsilon) * tensor(scale)
        y = y if bias is None else y + tensor(bias)
    if outputs == 1:
        return [y]
    with scope(precision="fp32"):
        spread = ops.rsqrt(ops.var(x, dims, correction=0, keepdim=True) + epsilon)
        return [y, x.mean(dims, keepdim=True), spread]


@converts("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Tensor:
    return ops.normalize(tensor(x), p, axis, float(np.finfo(np.float32).tiny))


@converts("LRN")
def local_response_norm(
    data: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Tensor:
    x = tensor(data)
    with scope(precision="fp32"):
        squares = (x * x).reshape(x.shape[0], 1, x.shape[1], product(x.shape[2:]))
        squares = ops.pad(squares, (0, 0, (size - 1) // 2, size // 2))
        return x / (ops.avg_pool2d(squares, (size, 1), 1).reshape(x.shape) * alpha + bias) ** beta


@converts("Dropout")
def dropout(
    x: Value, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0, outputs: int
) -> list[Value]:
    if training_mode is not None and number(training_mode, "training_mode"):
        is_idle = ratio is not None and number(ratio, "ratio") == 0
        require(is_idle, "It is in training mode. Export the model for inference.")
    return [x] if outputs == 1 else [x, ops.full(x.shape, True)]


@converts("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(tensor(x), decimal(alpha))


@converts("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(tensor(x), decimal(alpha))


@converts("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(tensor(x) / alpha) * alpha


@converts("Selu")
def selu(x: Value, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Tensor:
    if np.allclose((alpha, gamma), _SELU, 1e-7, 0):
        return ops.selu(tensor(x))
    return ops.elu(tensor(x), alpha) * gamma


@converts("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Tensor:
    return ops.gelu(tensor(x), approximate)


@converts("Swish")
def swish(data: Value, *, alpha: float = 1.0) -> Tensor:
    x = tensor(data)
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5:
        return ops.hardsigmoid(tensor(x))
    return ops.hardtanh(tensor(x) * decimal(alpha) + decimal(beta), 0.0, 1.0)


@converts("PRelu")
def prelu(data: Value, slope: Value) -> Tensor:
    x, shape = tensor(data), (1,) * (data.ndim - slope.ndim) + slope.shape
    if isinstance(slope, np.ndarray) and slope.size in (1, *shape[1:2]):
        return ops.prelu(x, weight(slope, "slope").ravel())
    return ops.where(x < 0, x * tensor(slope), x)


def _hardmax(x: Tensor, dim: int) -> Tensor:
    places = ops.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - dim - 1))
    return ops.eq(places, x.argmax(dim, keepdim=True)).to(x.dtype)


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(data: Value, *, axis: int | None = None, opset: int) -> Tensor:
        """Before opset 13, it takes in all the axes from `axis` on."""
        x = tensor(data)
        dim = axis_of((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
        if opset >= 13 or product(x.shape[dim + 1 :]) == 1:
            return function(x, dim)
        return function(x.flatten(dim), dim).reshape(x.shape)

    return convert


converts("Softmax")(_along_axis(ops.softmax))
converts("LogSoftmax")(_along_axis(ops.log_softmax))
converts("Hardmax")(_along_axis(_hardmax))
