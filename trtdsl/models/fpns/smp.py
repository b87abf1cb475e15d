"""The segmentation FPN (Kirillov et al., 2019) of segmentation-models-pytorch."""

from collections.abc import Mapping
from typing import Any

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.layout import Layout
from trtdsl.models.smp import segmentation_model
from trtdsl.models.smp_config import argument, drop_foreign_config, note_guess
from trtdsl.network import Network
from trtdsl.weights import Weights


def fpn(
    w: Weights,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    encoder: str | None = None,
    eps: float | None = None,
    upsampling: int | None = None,
    final_activation: str | None = None,
    aux_params: Mapping[str, Any] | None = None,
) -> Network:
    drop_foreign_config(w, "FPN")
    note_guess(w, "decoder_interpolation", "resize_mode", resize_mode, "nearest")
    note_guess(w, "upsampling", "upsampling", upsampling, 4)

    def decode(features: list[Tensor]) -> Tensor:
        decoder, mode = w / "decoder", argument(w, "decoder_interpolation", "nearest")
        levels = [saved.conv(features[-1], decoder / "p5", biased=True)]
        for name, skip in zip(("p4", "p3", "p2"), features[-2::-1], strict=False):
            own = saved.settings(decoder / name, interpolation_mode=mode)["interpolation_mode"]
            lateral = saved.conv(skip, decoder / name / "skip_conv")
            with scope((decoder / name).prefix):
                how = saved.resizing(own, None, (resize_mode, align_corners))
                levels.append(ops.interpolate(levels[-1], scale_factor=2, **how) + lateral)
        maps = [
            to_finest(x, decoder / "seg_blocks" / n / "block", n < 3) for n, x in enumerate(levels)
        ]
        saved.ignore(decoder / "merge")
        with scope((decoder / "merge").prefix):
            is_added = w["segmentation_head.0.weight"].shape[1] == maps[0].shape[1]
            return sum(maps[1:], maps[0]) if is_added else ops.cat(maps, dim=1)

    upsampling = upsampling or argument(w, "upsampling", 4)
    return segmentation_model(w, decode, 32, upsampling, encoder, eps, final_activation, aux_params)


def to_finest(x: Tensor, w: Weights, grows: bool) -> Tensor:
    for index in reading.numbered(w):
        x = saved.conv_norm_act(x, w / index / "block", otherwise=32)
        if grows:
            with scope((w / index).prefix):
                x = ops.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
    return x


LAYOUT = Layout(
    "segmentation-models-pytorch FPN", lambda w: "decoder.p4.skip_conv.weight" in w, fpn
)
