"""PyTorch's neural network operators. Most have the arguments of the function in `ops`."""

import functools
import re
from typing import Any

from trtdsl import ops
from trtdsl.graph.conditions import require
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.aten_math import typed
from trtdsl.importer.registry import aten

_SAME = """
    relu relu6 sigmoid tanh selu hardsigmoid hardswish silu mish leaky_relu hardtanh softplus gelu
    prelu glu pad pixel_shuffle pixel_unshuffle scaled_dot_product_attention linear rms_norm
"""
_SPATIAL = {
    **{f"{name}{{}}d": name for name in ("conv", "conv_transpose", "max_pool", "avg_pool")},
    **dict.fromkeys(("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"), "adaptive_avg_pool"),
    "adaptive_max_pool{}d": "adaptive_max_pool",
    "max_pool{}d_with_indices": "max_pool",
}


def _spatial(name: str, rank: int, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch takes an input with no batch, too."""
    function = getattr(ops, f"{name}{rank}d")
    if x.ndim != rank + 1:
        return function(x, *args, **kwargs)
    y = function(x[None], *args, **kwargs)
    return y[0] if isinstance(y, Tensor) else [part[0] for part in y]


for _name in _SAME.split():
    aten(_name)(getattr(ops, _name))
for _rank in (1, 2, 3):
    for _theirs, _ours in _SPATIAL.items():
        _more: Any = {"return_indices": True} if re.search("indices|adaptive_max", _theirs) else {}
        aten(_theirs.format(_rank))(functools.partial(_spatial, _ours, _rank, **_more))
    for _theirs, _ours in (("reflection", "reflect"), ("replication", "replicate")):
        aten(f"{_theirs}_pad{_rank}d")(functools.partial(ops.pad, mode=_ours))


@aten("convolution")
def convolution(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = settings
    function = getattr(ops, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    rest = (extra, groups, dilation) if transposed else (dilation, groups)
    return function(x, weight, bias, stride, padding, *rest)  # type: ignore[no-any-return]


@aten("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, _: float, eps: float
) -> list[Tensor]:
    return [ops.batch_norm(x, mean, var, weight, bias, eps=eps)]


@aten("batch_norm")
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any) -> Tensor:
    training, _, eps = settings[:3]
    if not training:
        return ops.batch_norm(x, mean, var, weight, bias, eps=eps)
    rows = x.transpose(0, 1)  # a norm with no running statistics takes the batch's own
    rows = ops.instance_norm(rows.reshape(1, x.shape[1], -1), weight=weight, bias=bias, eps=eps)
    return rows.reshape(x.shape[1], x.shape[0], *x.shape[2:]).transpose(0, 1)


@aten("_native_batch_norm_legit", "_native_batch_norm_legit_functional", "native_batch_norm")
def native_batch_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> list[Tensor]:
    return [batch_norm(x, weight, bias, *(None, None, *rest)[-5:])]


@aten("native_group_norm")
def native_group_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> list[Tensor]:
    groups, eps = rest[-2:]
    statistics = _statistics(x.reshape(x.shape[0], groups, -1), [2], False, eps)
    return [ops.group_norm(x, groups, weight, bias, eps), *statistics]


@aten("native_layer_norm")
def native_layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> list[Tensor]:
    statistics = _statistics(x, range(-len(shape), 0), True, eps)
    return [ops.layer_norm(x, shape, weight, bias, eps), *statistics]


def _statistics(x: Tensor, dims: Any, keepdim: bool, eps: float) -> list[Tensor]:
    variance = ops.var(x, dims, correction=0, keepdim=keepdim)
    return [x.mean(dims, keepdim), ops.rsqrt(variance + eps)]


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
    if scale == input_scale == 1:
        return ops.elu(x, alpha)
    return ops.where(x > 0, x, ops.elu(x * input_scale, alpha)) * scale


def _softmax(name: str, x: Tensor, dim: int, dtype: Any = None) -> Any:
    """The private forms have a flag in place of `dtype`, which asks for float32."""
    return getattr(ops, name)(typed(x, "float32" if dtype is True else dtype or None), dim)


for _name in ("softmax", "log_softmax"):
    aten(_name, f"_{_name}")(functools.partial(_softmax, _name))


@aten("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0, is_causal: bool = False, **more: Any
) -> list[Tensor]:
    more |= {"dropout_p": dropout_p, "is_causal": is_causal, "enable_gqa": q.shape[1] != k.shape[1]}
    return [ops.scaled_dot_product_attention(q, k, v, **more)]


@aten("constant_pad_nd")
def constant_pad(x: Tensor, pad: Any, value: float = 0) -> Tensor:
    return ops.pad(x, pad, value=value)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    require(
        not (train and p), "Dropout stays on at inference here. Give it training=self.training."
    )
    return x


@aten("native_dropout")
def native_dropout(x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    return [dropout(x, p, train is not False), ops.full(x.shape, True)]


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Any, mode: int, outside: int, align_corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[mode], paddings[outside], align_corners)


def _resize(mode: str, antialias: bool, x: Tensor, size: Any, *settings: Any) -> Tensor:
    align_corners, *scales = (None, *settings) if "nearest" in mode else settings
    require(size is None or not any(scales), "It is given both a size and scales.")
    return ops.interpolate(
        x, size, None if size else scales[0], mode, align_corners, antialias=antialias
    )


for _mode, _rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
    aten(f"upsample_{_mode}{_rank}d")(functools.partial(_resize, _mode, False))
    aten(f"_upsample_{_mode}{_rank}d_aa")(functools.partial(_resize, _mode, True))
    aten(f"upsample_nearest{_rank}d")(functools.partial(_resize, "nearest", False))
    aten(f"_upsample_nearest_exact{_rank}d")(functools.partial(_resize, "nearest-exact", False))
