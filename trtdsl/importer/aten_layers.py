"""PyTorch's neural network operators. Most have the arguments of the function in `ops`."""

import functools
from typing import Any

from trtdsl import ops
from trtdsl.graph.conditions import require
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.aten_math import typed
from trtdsl.importer.registry import aten

_SAME = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    relu relu6 sigmoid tanh selu hardsigmoid hardswish silu mish leaky_relu hardtanh softplus gelu
    prelu glu pad pixel_shuffle pixel_unshuffle scaled_dot_product_attention
"""
for _name in _SAME.split():
    aten(_name)(getattr(ops, _name))
for _rank in (1, 2, 3):
    aten(f"_adaptive_avg_pool{_rank}d")(getattr(ops, f"adaptive_avg_pool{_rank}d"))
    for _theirs, _ours in (
        ("adaptive_max_pool{}d",) * 2,
        ("max_pool{}d_with_indices", "max_pool{}d"),
    ):
        aten(_theirs.format(_rank))(
            functools.partial(getattr(ops, _ours.format(_rank)), return_indices=True)
        )
    for _theirs, _ours in (("reflection", "reflect"), ("replication", "replicate")):
        aten(f"{_theirs}_pad{_rank}d")(functools.partial(ops.pad, mode=_ours))


@aten("convolution")
def convolution(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = settings
    function = getattr(ops, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    rest = (extra, groups, dilation) if transposed else (dilation, groups)
    return function(x, weight, bias, stride, padding, *rest)  # type: ignore[no-any-return]


@aten("linear")
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        y = ops.matmul(x, weight.transpose(0, 1) if isinstance(weight, Tensor) else weight.T)
        return y if bias is None else y + bias
    return ops.linear(x, weight, bias)


@aten("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, _: float, eps: float
) -> list[Tensor]:
    return [ops.batch_norm(x, mean, var, weight, bias, eps=eps)]


@aten("batch_norm")
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any) -> Tensor:
    return ops.batch_norm(x, mean, var, weight, bias, *settings[:3])


@aten("instance_norm")
def instance_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any) -> Tensor:
    return ops.instance_norm(x, mean, var, weight, bias, *settings[:3])


@aten("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return ops.group_norm(x, groups, weight, bias, eps)


@aten("layer_norm")
def layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return ops.layer_norm(x, shape, weight, bias, eps)


@aten("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    require(scale == input_scale == 1, "aten.elu is supported only without scales.")
    return ops.elu(x, alpha)


def _softmax(name: str, x: Tensor, dim: int, dtype: Any = None) -> Any:
    """The private forms have a flag in place of `dtype`, which asks for float32."""
    return getattr(ops, name)(typed(x, "float32" if dtype is True else dtype or None), dim)


for _name in ("softmax", "log_softmax"):
    aten(_name, f"_{_name}")(functools.partial(_softmax, _name))


@aten("constant_pad_nd")
def constant_pad(x: Tensor, pad: Any, value: float = 0) -> Tensor:
    return ops.pad(x, pad, value=value)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    require(
        not (train and p), "Dropout stays on at inference here. Give it training=self.training."
    )
    return x


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Any, mode: int, outside: int, align_corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[mode], paddings[outside], align_corners)


def _resize(mode: str, antialias: bool, x: Tensor, size: Any, *settings: Any) -> Tensor:
    align_corners, *scales = (None, *settings) if "nearest" in mode else settings
    require(size is None or not any(scales), "A resize is given both a size and scales.")
    return ops.interpolate(
        x, size, None if size else scales[0], mode, align_corners, antialias=antialias
    )


for _mode, _rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
    aten(f"upsample_{_mode}{_rank}d")(functools.partial(_resize, _mode, False))
    aten(f"_upsample_{_mode}{_rank}d_aa")(functools.partial(_resize, _mode, True))
    aten(f"upsample_nearest{_rank}d")(functools.partial(_resize, "nearest", False))
    aten(f"_upsample_nearest_exact{_rank}d")(functools.partial(_resize, "nearest-exact", False))
