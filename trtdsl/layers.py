"""Operators that read their parameters from a view of Weights, under PyTorch's key names.

Channel counts and kernel sizes come from the shapes of the weights.
"""

from typing import Any

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import check_choice
from trtdsl.graph.apply import operator
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.arguments import Ints, pad_order
from trtdsl.ops.convolution import Conv, Padding
from trtdsl.weights import Weights

__all__ = [
    "batch_norm",
    "conv",
    "conv_transpose",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "linear",
    "prelu",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
_DEFAULT_EPS = 1e-5


@operator
def conv(
    x: Tensor,
    w: Weights,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """`nn.Conv1d`, `Conv2d` or `Conv3d`, whichever the weight is for."""
    check_choice("padding_mode", padding_mode, _PADDING_MODES)
    weight, bias = _kernel(w)
    convolve = (ops.conv1d, ops.conv2d, ops.conv3d)[weight.ndim - 3]
    y = convolve(x, weight, bias, stride, padding, dilation, groups)
    if padding_mode == "zeros" or not isinstance(op := node_of(y).op, Conv):
        return y
    with scope(w.prefix):
        x = ops.pad(x, pad_order(op.margins), padding_mode)
    return convolve(x, weight, bias, stride, 0, dilation, groups)


@operator
def conv_transpose(
    x: Tensor,
    w: Weights,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """`nn.ConvTranspose1d`, `2d` or `3d`, whichever the weight is for."""
    weight, bias = _kernel(w)
    convolve = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[weight.ndim - 3]
    return convolve(x, weight, bias, stride, padding, output_padding, groups, dilation)


@operator
def linear(x: Tensor, w: Weights) -> Tensor:
    return ops.linear(x, _view(w)["weight"], w.get("bias"))


@operator
def prelu(x: Tensor, w: Weights) -> Tensor:
    return ops.prelu(x, _view(w)["weight"])


@operator
def batch_norm(x: Tensor, w: Weights, eps: float | None = None) -> Tensor:
    """`nn.BatchNorm`. Here and below, `eps` is the saved module's if that is known, else 1e-5."""
    statistics = _view(w)["running_mean"], w["running_var"]
    return ops.batch_norm(x, *statistics, w.get("weight"), w.get("bias"), eps=_eps(w, eps))


@operator
def instance_norm(x: Tensor, w: Weights, eps: float | None = None) -> Tensor:
    """`nn.InstanceNorm`, which may have no keys at all. Running statistics are used if present."""
    if "running_mean" in _view(w):
        return batch_norm(x, w, eps)
    return ops.instance_norm(x, weight=w.get("weight"), bias=w.get("bias"), eps=_eps(w, eps))


@operator
def group_norm(x: Tensor, w: Weights, num_groups: int, eps: float | None = None) -> Tensor:
    return ops.group_norm(x, num_groups, _view(w)["weight"], w.get("bias"), _eps(w, eps))


@operator
def layer_norm(x: Tensor, w: Weights, eps: float | None = None) -> Tensor:
    weight = _view(w)["weight"]
    return ops.layer_norm(x, weight.shape, weight, w.get("bias"), _eps(w, eps))


def _view(w: Any) -> Weights:
    require(isinstance(w, Weights), f'Give a view of Weights, like w / "conv1", not {type(w)}.')
    return w  # type: ignore[no-any-return]


def _kernel(w: Weights) -> tuple[Array, Array | None]:
    weight = _view(w)["weight"]
    problem = f"{w.prefix!r} has a weight of the shape {weight.shape}, so it isn't a convolution."
    require(3 <= weight.ndim <= 5, problem)
    return weight, w.get("bias")


def _eps(w: Weights, eps: float | None) -> float:
    saved = w.module.attributes.get("eps", _DEFAULT_EPS) if w.module else _DEFAULT_EPS
    return float(saved if eps is None else eps)
