"""torchvision's backbone with a feature pyramid (Lin et al., 2017)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtdsl import ops
from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import detection, reading, saved
from trtdsl.models.encoders import encode, input_channels
from trtdsl.models.layout import Layout
from trtdsl.network import Network
from trtdsl.weights import Weights


@dataclass(frozen=True)
class Pyramid:
    maps: dict[str, Tensor]
    padded: Shape
    size: Shape
    """The resized image's, without its padding."""


def backbone(
    w: Weights,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    encoder: str | None = None,
    eps: float | None = None,
    return_layers: Sequence[str] | None = None,
) -> Network:
    w = w / "backbone" if "backbone" in w.children() else w
    net = Network()
    image = net.input("image", ("n", input_channels(w / "body"), "h", "w"))
    how = saved.resizing("nearest", None, (resize_mode, align_corners))
    for name, x in pyramid(image, w, how, encoder, eps, return_layers).items():
        net.output(name, x)
    net.metadata["task"] = "features"
    return net


def image_pyramid(
    net: Network,
    w: Weights,
    encoder: str | None,
    eps: float | None,
    return_layers: Sequence[str] | None,
    min_size: int | None,
    max_size: int | None,
) -> Pyramid:
    """How a detector begins: it adds the input, and transforms that for the backbone."""
    image = net.input("image", ("n", input_channels(w / "backbone.body"), "h", "w"))
    with scope("transform"):
        x, size = detection.transform(image, w / "transform", min_size, max_size)
    return Pyramid(pyramid(x, w / "backbone", {}, encoder, eps, return_layers), x.shape[2:], size)


def pyramid(
    image: Tensor,
    w: Weights,
    resizing: dict[str, Any],
    encoder: str | None,
    eps: float | None,
    return_layers: Sequence[str] | None,
) -> dict[str, Tensor]:
    fpn = w / "fpn"
    if "body.layer1.0.conv3.weight" in w and "body.bn1.num_batches_tracked" not in w:
        reading.assumed(w, "eps", eps, 1e-5, "torchvision's first COCO weights need 0")
    maps = _tapped(encode(image, w / "body", encoder or "", eps).named, w, return_layers)
    levels: dict[str, Tensor] = {}
    above = None
    for index, (name, x) in reversed(list(enumerate(maps.items()))):
        x = _conv(x, fpn / "inner_blocks" / index, eps)
        with scope((fpn / "inner_blocks" / index).prefix):
            above = x if above is None else x + ops.interpolate(above, x.shape[2:], **resizing)
        levels = {name: _conv(above, fpn / "layer_blocks" / index, eps), **levels}

    extra, (*_, c5), (*_, p5) = fpn / "extra_blocks", maps.values(), levels.values()
    saved.kind_of(extra, ("LastLevelMaxPool", "LastLevelP6P7"), "a last level")
    with scope(extra.prefix):
        if "p6.weight" not in extra:
            return levels | {"pool": ops.max_pool2d(p5, 1, 2)}
        p6 = saved.conv(
            p5 if extra["p6.weight"].shape[1] == p5.shape[1] else c5, extra / "p6", 2, biased=True
        )
        return levels | {"p6": p6, "p7": saved.conv(ops.relu(p6), extra / "p7", 2, biased=True)}


def _conv(x: Tensor, w: Weights, eps: float | None) -> Tensor:
    """Old files have the bare convolution where new ones have a Sequential."""
    return saved.conv(x, w) if "weight" in w else saved.conv_norm_act(x, w, None, eps=eps)


def _tapped(
    named: dict[str, Tensor], w: Weights, chosen: Sequence[str] | None
) -> dict[str, Tensor]:
    """The encoder's maps that the pyramid reads: by default, the first with each one's channels."""
    names = saved.settings(w / "body", return_layers={})["return_layers"]
    if chosen or not names:
        inner = w / "fpn.inner_blocks"
        widths = [
            inner.get(f"{n}.weight", inner.get(f"{n}.0.weight")).shape[1] for n in inner.children()
        ]
        fitting = [[k for k, x in named.items() if x.shape[1] == n] or ["?"] for n in widths]
        if any(len(stages) > 1 for stages in fitting):
            usual, *others = map(list, itertools.islice(itertools.product(*fitting), 64))
            reading.assumed(w, "return_layers", chosen, usual, others=others)
        chosen = chosen or [stages[0] for stages in fitting]
        names = {name: str(index) for index, name in enumerate(chosen)}
    if not names.keys() <= named.keys():
        raise TrtDslError(f"Give return_layers, from {listing(list(named), 20)}.")
    return {output: named[name] for name, output in names.items()}


def _fits(w: Weights) -> bool:
    return any({"body", "fpn"} <= set(part.children()) for part in (w, w / "backbone"))


LAYOUT = Layout("torchvision FPN backbone", _fits, backbone)
