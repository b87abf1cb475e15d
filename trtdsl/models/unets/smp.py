"""Unet and UnetPlusPlus (Zhou et al., 2018) of segmentation-models-pytorch."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.layout import Layout
from trtdsl.models.smp import encoder_depth, segmentation_model
from trtdsl.models.smp_config import argument, decoder_eps, drop_foreign_config, note_guess
from trtdsl.network import Network
from trtdsl.weights import Weights

Step: TypeAlias = Callable[[Tensor, list[Tensor], Shape, str], Tensor]
"""`(x, skips, size, name)`: the decoder's block of that name."""


def unet(
    w: Weights,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    encoder: str | None = None,
    eps: float | None = None,
    final_activation: str | None = None,
    aux_params: Mapping[str, Any] | None = None,
) -> Network:
    is_nested = "x_0_0" in (w / "decoder.blocks").children()
    drop_foreign_config(w, "UnetPlusPlus" if is_nested else "Unet")
    note_guess(w, "decoder_interpolation", "resize_mode", resize_mode, "nearest")
    own_eps = decoder_eps(w, eps)

    def step(x: Tensor, skips: list[Tensor], size: Shape, name: str) -> Tensor:
        block = w / "decoder.blocks" / name
        own = saved.settings(
            block, interpolation_mode=argument(w, "decoder_interpolation", "nearest")
        )
        with scope(block.prefix):
            how = saved.resizing(own["interpolation_mode"], None, (resize_mode, align_corners))
            x = ops.interpolate(x, size, **how)
            x = ops.cat([x, *skips], dim=1) if skips else x
        gated = attention(x, block / "attention1.attention")  # which the last block has but skips
        return attention(
            double_conv(gated if skips else x, block, own_eps), block / "attention2.attention"
        )

    def decode(features: list[Tensor]) -> Tensor:
        if "decoder.center.0.0.weight" in w:
            for index in (0, 1):
                features[-1] = unit(features[-1], w / "decoder.center" / index, own_eps)
        return (nested if is_nested else plain)(features, step)

    multiple = 2 ** encoder_depth(w, 5) if is_nested else 1
    return segmentation_model(w, decode, multiple, 1, encoder, eps, final_activation, aux_params)


def plain(features: list[Tensor], step: Step) -> Tensor:
    image, *skips, x = features
    for index, skip in enumerate(reversed(skips)):
        x = step(x, [skip], skip.shape[2:], str(index))
    return step(x, [], image.shape[2:], str(len(skips)))


def nested(features: list[Tensor], step: Step) -> Tensor:
    """Each map of the encoder starts a path upwards, which reads the paths above it."""
    image, *maps = features
    maps.reverse()
    rows = [[skip] for skip in maps[1:]]  # all that has been made at each size
    for start in reversed(range(len(rows))):
        x = maps[start]
        for level in range(start, len(rows)):
            x = step(x, rows[level], rows[level][0].shape[2:], f"x_{start}_{level}")
            rows[level] = [x, *rows[level]]
    return step(x, [], image.shape[2:], f"x_0_{len(rows)}")


def double_conv(x: Tensor, w: Weights, eps: float | None) -> Tensor:
    return unit(unit(x, w / "conv1", eps), w / "conv2", eps)


def unit(x: Tensor, w: Weights, eps: float | None) -> Tensor:
    """A convolution has a bias only if no norm follows, so one without is before instance norm."""
    return saved.conv_norm_act(x, w, eps=eps, otherwise=None if "0.bias" in w else "instance")


def attention(x: Tensor, w: Weights) -> Tensor:
    """Concurrent spatial and channel squeeze and excitation (Roy et al., 2018), if it is there."""
    if "sSE.0.weight" not in w:
        return x
    saved.ignore(w / "cSE.0")
    with scope(w.prefix):
        mean = ops.adaptive_avg_pool2d(x, 1)
    hidden = saved.activation(saved.conv(mean, w / "cSE.1"), w / "cSE.2")
    by_channel = saved.activation(saved.conv(hidden, w / "cSE.3"), w / "cSE.4", ops.sigmoid)
    by_place = saved.activation(saved.conv(x, w / "sSE.0"), w / "sSE.1", ops.sigmoid)
    with scope(w.prefix):
        return x * (by_channel + by_place)


def _fits(w: Weights) -> bool:
    return any(f"decoder.blocks.{name}.conv2.0.weight" in w for name in ("0", "x_0_0"))


LAYOUT = Layout("segmentation-models-pytorch Unet", _fits, unet)
