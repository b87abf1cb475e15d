"""MobileNetV2 (Sandler et al., 2018), EfficientNet (Tan and Le, 2019) and MobileNetV3."""

from trtdsl import ops
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.encoders.features import (
    STAGE_STRIDES,
    Features,
    last_of_each_stride,
    squeeze_excite,
    with_shortcut,
)
from trtdsl.weights import Weights


def mobilenet_v2(x: Tensor, w: Weights, eps: float | None) -> Features:
    named = {}
    for name in reading.numbered(w):
        block, stride = w / name / "conv", 2 if name in ("0", "2", "4", "7", "14") else 1
        if not block.children():
            x = saved.conv_norm_act(x, w / name, ops.relu6, stride, eps)
        else:
            *first, depthwise, project, norm = block.children()
            y = saved.conv_norm_act(x, block / 0, ops.relu6, 1, eps) if first else x
            y = saved.conv_norm_act(y, block / depthwise, ops.relu6, stride, eps)
            y = saved.norm(saved.conv(y, block / project), block / norm, eps)
            x = with_shortcut(x, y, w / name, stride)
        named[name] = x
    return Features(named, [named[name] for name in ("1", "3", "6", "13", "18") if name in named])


def efficientnet(x: Tensor, w: Weights, eps: float | None) -> Features:
    if eps is None and len((w / 1).children()) > 2:  # B5 and larger
        eps = 1e-3
    x = saved.conv_norm_act(x, w / 0, ops.silu, 2, eps)
    named = {}
    for name, stride in zip(w.children()[1:], STAGE_STRIDES, strict=False):
        for index in reading.numbered(w / name):
            x = mbconv(x, w / name / index, stride if index == "0" else 1, eps)
        named[name] = x
    if "8" in w.children():
        named["8"] = saved.conv_norm_act(x, w / 8, ops.silu, 1, eps)
    return Features(named, last_of_each_stride(list(named.values())))


def mbconv(x: Tensor, w: Weights, stride: int, eps: float | None) -> Tensor:
    *first, depthwise, gate, project = (w / "block" / name for name in (w / "block").children())
    y = saved.conv_norm_act(x, first[0], ops.silu, 1, eps) if first else x
    y = saved.conv_norm_act(y, depthwise, ops.silu, stride, eps)
    y = squeeze_excite(y, gate, "fc1", "activation", "fc2", "scale_activation")
    saved.ignore(gate / "avgpool")
    return with_shortcut(x, saved.conv_norm_act(y, project, None, 1, eps), w, stride)


def mobilenet_v3(x: Tensor, w: Weights, eps: float) -> Features:
    """The large one."""
    named = {}
    for name in reading.numbered(w):
        act = ops.relu if 0 < int(name) < 7 else ops.hardswish
        stride = 2 if name in ("0", "2", "4", "7", "13") else 1
        if len(block := w / name / "block"):
            x = with_shortcut(x, mobile_v3_layers(x, block, act, stride, eps), w / name, stride)
        else:
            x = saved.conv_norm_act(x, w / name, act, stride, eps)
        named[name] = x
    return Features(named, last_of_each_stride(list(named.values())))


def mobile_v3_layers(
    x: Tensor, w: Weights, act: saved.Activation, stride: int, eps: float
) -> Tensor:
    """A block of MobileNetV3 (Howard et al., 2019) without its shortcut."""
    *parts, project = (w / name for name in w.children())
    for part in parts:
        if "fc1" in part.children():
            x = squeeze_excite(x, part, "fc1", "activation", "fc2", "scale_activation", is_v3=True)
            saved.ignore(part / "avgpool")
        else:
            x = saved.conv_norm_act(
                x, part, act, stride if part["0.weight"].shape[2] > 1 else 1, eps
            )
    return saved.conv_norm_act(x, project, None, 1, eps)
