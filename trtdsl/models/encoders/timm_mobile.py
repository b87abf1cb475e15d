"""MobileNetV2 and EfficientNet, from timm."""

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError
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

_KERNELS = ([3] * 7, [3, 3, 5, 3, 5, 5, 3])
"""By stage. They tell these two from timm's other models with the same key names."""


def mobile(x: Tensor, w: Weights, name: str, eps: float | None, stem_is_first: bool) -> Features:
    stages = [w / "blocks" / index for index in (w / "blocks").children()]
    kernels = [
        stage["0.conv_dw.weight"].shape[-1] for stage in stages if "0.conv_dw.weight" in stage
    ]
    is_inverted = all("0.conv_pwl.weight" in stage for stage in stages[1:])  # unlike MobileNetV1
    is_stock = len(kernels) == len(stages) and any(kernels == k[: len(kernels)] for k in _KERNELS)
    if not (is_inverted and is_stock):
        raise TrtDslError(
            f"The stages of {w.prefix!r} are neither MobileNetV2's nor EfficientNet's. Use "
            "trtdsl.from_torch on the model."
        )
    stem = (w / "conv_stem").module
    is_tf = stem.kind == "Conv2dSame" if stem else name.removeprefix("tu-").startswith("tf_")
    eps = 1e-3 if eps is None and is_tf else eps
    act = ops.silu if "blocks.0.0.se.conv_reduce.weight" in w else ops.relu6

    def unit(
        x: Tensor, w: Weights, conv: str, norm: str, stride: int = 1, last: bool = False
    ) -> Tensor:
        own = (w / conv).module
        if own.kind == "Conv2dSame" if own else is_tf and stride > 1:
            x = tensorflow_conv(x, w / conv)
        else:
            x = saved.conv(x, w / conv, stride, grouped=conv == "conv_dw")
        return saved.activation(
            saved.norm(x, w / norm, eps), w / norm / "act", None if last else act
        )

    def block(x: Tensor, w: Weights, stride: int) -> Tensor:
        if expands := "conv_pwl.weight" in w:
            y = unit(unit(x, w, "conv_pw", "bn1"), w, "conv_dw", "bn2", stride)
        else:
            y = unit(x, w, "conv_dw", "bn1", stride)
        if "se.conv_reduce.weight" in w:
            y = squeeze_excite(y, w / "se", "conv_reduce", "act1", "conv_expand", "gate")
        conv, norm = ("conv_pwl", "bn3") if expands else ("conv_pw", "bn2")
        return with_shortcut(x, unit(y, w, conv, norm, last=True), w, stride)

    x = first = unit(x, w, "conv_stem", "bn1", 2)
    named = {}
    for number, (stage, stride) in enumerate(zip(stages, STAGE_STRIDES, strict=False)):
        for index in reading.numbered(stage):
            x = block(x, stage / index, stride if index == "0" else 1)
        named[f"blocks.{number}"] = x
    saved.ignore(*(w / part for part in ("conv_head", "bn2", "global_pool", "classifier")))
    pyramid = last_of_each_stride(list(named.values()))
    return Features(named, [first, *pyramid[1:]] if stem_is_first else pyramid)


def tensorflow_conv(x: Tensor, w: Weights) -> Tensor:
    """A stride of 2 with TensorFlow's "SAME" padding, which is uneven for an even size."""
    _, inputs, kernel, _ = w["weight"].shape
    margins = []
    for size in x.shape[:1:-1]:
        margins += [(kernel - 3) // 2 + size % 2, (kernel - 1) // 2]
    return layers.conv(ops.pad(x, margins), w, stride=2, groups=int(x.shape[1]) // inputs)
