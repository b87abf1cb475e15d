"""UNet, BasicUNet and DynUNet of MONAI."""

from collections.abc import Sequence
from typing import Any

from trtdsl import ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.layout import Layout
from trtdsl.models.unets.medical import Style, start
from trtdsl.network import Network
from trtdsl.ops.arguments import Ints, per_axis
from trtdsl.weights import Weights
from trtdsl.weights.store import checkpoint_of


def adn(x: Tensor, w: Weights, style: Style) -> Tensor:
    """What follows the convolution of a block: in the saved order, or else in the style's."""
    for part in (w / "adn").children() if w.module else style.order:
        x = style.norm(x, w / "adn.N") if part == "N" else style.act(x, w / "adn" / part)
    return x


def unet(
    w: Weights,
    strides: Sequence[Ints] | None = None,
    activation: Any = None,
    norm_groups: int | None = None,
    eps: float | None = None,
    adn_ordering: str | None = None,
) -> Network:
    style = Style.assumed(w, None, activation, norm_groups, eps, adn_ordering)
    levels = [w]
    is_told = activation or w.module or any(key.endswith("adn.A.weight") for key in w)
    if "A" in style.order and not is_told:
        raise TrtDslError(
            "This MONAI UNet has no PReLU. Name its activation, as in activation='relu'."
        )
    while "2" in (inner := levels[-1] / "1.submodule").children():
        levels.append(inner)
    usual = (2,) * len(levels)
    strides = reading.assumed(w, "strides", strides, usual, others=_near(strides or usual, w))
    if len(strides) < len(levels):
        raise TrtDslError(f"This UNet has {len(levels)} steps down. Give as many strides.")

    def unit(x: Tensor, w: Weights, stride: Ints = 1, is_last: bool = False) -> Tensor:
        """A convolution, or a residual unit of them."""
        if "conv.weight" in w:
            x = saved.conv(x, w / "conv", stride)
            return x if is_last else adn(x, w, style)
        y = x
        for name in (w / "conv").children():
            y = unit(y, w / "conv" / name, stride if name == "unit0" else 1, is_last)
        x = saved.conv(x, w / "residual", stride, biased=True) if "residual.weight" in w else x
        with scope(w.prefix):
            return x + y

    def up(x: Tensor, w: Weights, stride: Ints, is_last: bool) -> Tensor:
        first = w if "conv.weight" in w else w / 0
        padding = [(size - 1) // 2 for size in first["conv.weight"].shape[2:]]
        extra = [step - 1 for step in per_axis(stride, len(padding))]
        x = saved.conv_transpose(x, first / "conv", stride, padding, extra)
        if first is w:
            return x if is_last else adn(x, w, style)
        return unit(adn(x, first, style), w / 1, is_last=is_last)

    net, x = start(w / ("0.conv" if "0.conv.weight" in w else "0.conv.unit0.conv"))
    skips = [
        x := unit(x, level / 0, stride) for level, stride in zip(levels, strides, strict=False)
    ]
    x = unit(x, inner)
    for level, stride, skip in reversed(list(zip(levels, strides, skips, strict=False))):
        with scope((level / 1).prefix):
            x = ops.cat([skip, x], dim=1)
        x = up(x, level / 2, stride, is_last=level is w)
    net.output("logits", x)
    return net


def _near(strides: Sequence[Ints], w: Weights) -> list[Sequence[Ints]]:
    """The strides with one level's changed, or those of all."""
    is_3d = any(x.ndim == 5 for x in checkpoint_of(w).tensors.values())
    steps: list[Ints] = [2, 1, *([(2, 2, 1), (1, 2, 2)] if is_3d else [(2, 1), (1, 2)]), 4]
    changed = [
        (*strides[:i], step, *strides[i + 1 :]) for step in steps for i in range(len(strides))
    ]
    return [*changed, *((step,) * len(strides) for step in steps)]


def basic_unet(
    w: Weights,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    activation: Any = None,
    norm_groups: int | None = None,
    eps: float | None = None,
    adn_ordering: str | None = None,
) -> Network:
    style = Style.assumed(w, 0.1, activation, norm_groups, eps, adn_ordering)

    def two_convs(x: Tensor, w: Weights) -> Tensor:
        for part in (w / "conv_0", w / "conv_1"):
            x = adn(saved.conv(x, part / "conv"), part, style)
        return x

    def up(x: Tensor, w: Weights) -> Tensor:
        if "deconv.weight" in w:
            return saved.conv_transpose(x, w / "deconv")
        x = saved.conv(x, w / "preconv") if "preconv.weight" in w else x
        mode = saved.linear_mode(x.ndim - 2)
        return saved.upsample(
            x, w / "upsample_non_trainable", mode, True, (resize_mode, align_corners)
        )

    net, x = start(w / "conv_0.conv_0.conv")
    skips = [two_convs(x, w / "conv_0")]
    for level in (w / f"down_{n}" for n in (1, 2, 3, 4)):
        skips.append(
            two_convs(saved.max_pool(skips[-1], level / "max_pooling", 2, 2), level / "convs")
        )
    x = skips.pop()
    for level in (w / f"upcat_{n}" for n in (4, 3, 2, 1)):
        x, skip = up(x, level / "upsample"), skips.pop()
        lacking = [a - b for a, b in zip(skip.shape[:1:-1], x.shape[:1:-1], strict=True)]
        with scope(level.prefix):
            x = ops.cat(
                [skip, ops.pad(x, [n for rows in lacking for n in (0, rows)], "replicate")], dim=1
            )
        x = two_convs(x, level / "convs")
    net.output("logits", saved.conv(x, w / "final_conv", biased=True))
    return net


def dyn_unet(
    w: Weights,
    strides: Sequence[Ints] | None = None,
    activation: Any = None,
    norm_groups: int | None = None,
    eps: float | None = None,
) -> Network:
    """By default the first stride is 1, and each other is that of its transposed convolution."""
    style = Style.assumed(w, 0.01, activation, norm_groups, eps, "NA")
    downs = [w / "downsamples" / name for name in (w / "downsamples").children()]
    downs = [w / "input_block", *downs, w / "bottleneck"]
    ups = [w / "upsamples" / name for name in (w / "upsamples").children()]
    usual: list[Ints] = [1, *(up["transp_conv.conv.weight"].shape[2:] for up in reversed(ups))]
    strides = reading.assumed(w, "strides", strides, usual, others=[[2, *usual[1:]]])
    if len(strides) != len(downs):
        raise TrtDslError(f"This DynUNet has {len(downs)} levels. Give as many strides.")

    def conv(x: Tensor, w: Weights, number: int, stride: Ints = 1) -> Tensor:
        kernel = w[f"conv{number}.conv.weight"].shape[2:]
        steps = per_axis(stride, len(kernel))
        padding = [max(size - step + 1, 0) // 2 for size, step in zip(kernel, steps, strict=True)]
        return style.norm(
            saved.conv(x, w / f"conv{number}.conv", stride, padding), w / f"norm{number}"
        )

    def block(x: Tensor, w: Weights, stride: Ints = 1, is_residual: bool = False) -> Tensor:
        y = conv(style.act(conv(x, w, 1, stride), w / "lrelu"), w, 2)
        if is_residual:
            x = conv(x, w, 3, stride) if "conv3.conv.weight" in w else x
            with scope(w.prefix):
                y = x + y
        return style.act(y, w / "lrelu")

    net, x = start(w / "input_block.conv1.conv")
    is_residual = any(_is_residual(down) for down in downs)
    skips = [
        x := block(x, down, stride, is_residual)
        for down, stride in zip(downs, strides, strict=True)
    ]
    for up, skip in zip(ups, skips[-2::-1], strict=True):
        x = saved.conv_transpose(x, up / "transp_conv.conv")
        with scope(up.prefix):
            x = ops.cat([x, skip], dim=1)
        x = block(x, up / "conv_block")
    net.output("logits", saved.conv(x, w / "output_block.conv.conv", biased=True))
    saved.ignore(w / "skip_layers", w / "deep_supervision_heads")
    return net


def _is_residual(w: Weights) -> bool:
    """Only a block that changes its input's shape has keys for its shortcut."""
    return "conv3.conv.weight" in w or (w.module is not None and w.module.kind == "UnetResBlock")


LAYOUTS = [
    Layout("MONAI UNet", lambda w: (w / 1).children() == ["submodule"], unet),
    Layout("MONAI BasicUNet", lambda w: {"conv_0", "upcat_4"} <= set(w.children()), basic_unet),
    Layout("MONAI DynUNet", lambda w: "input_block.conv1.conv.weight" in w, dyn_unet),
]
