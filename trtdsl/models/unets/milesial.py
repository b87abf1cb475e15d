"""The classic UNet (Ronneberger et al., 2015), under the key names of milesial/Pytorch-UNet."""

import re

from trtdsl import ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.layout import Layout
from trtdsl.network import Network
from trtdsl.weights import Weights

# The paths of the first block, of each step down, and of a double convolution within its block.
_TODAY = "inc", "maxpool_conv", "double_conv"
_EARLY = "inc.conv", "mpconv", "conv"


def unet(w: Weights, resize_mode: str | None = None, align_corners: bool | None = None) -> Network:
    first, down, convs = _TODAY if "double_conv" in (w / "inc").children() else _EARLY
    downs, ups = _numbered(w, "down"), _numbered(w, "up")
    if len(downs) != len(ups):
        raise TrtDslError(
            f"A UNet takes as many steps up as down, but this one takes {len(ups)} and "
            f"{len(downs)}. For a changed architecture, write it in the DSL."
        )
    if (resize_mode, align_corners) != (None, None) and all("up.weight" in up for up in ups):
        raise TrtDslError(
            "This UNet upsamples by transposed convolutions. Leave out resize_mode and "
            "align_corners."
        )

    net = Network()
    channels = _first_conv(w / first / convs / 0)["weight"].shape[1]
    x = double_conv(net.input("image", ("n", channels, "h", "w")), w / first / convs)
    skips = []
    for step in downs:
        skips.append(x)
        x = double_conv(saved.max_pool(x, step / down / 0, 2, 2), step / down / 1 / convs)
    for step in ups:
        if "up.weight" in step:
            reading.expect(step / "up", "bias")
            x = saved.conv_transpose(x, step / "up")
        else:
            x = saved.upsample(x, step / "up", "bilinear", True, (resize_mode, align_corners))
        with scope(step.prefix):
            x = ops.cat([skip := skips.pop(), _padded_like(x, skip)], dim=1)
        x = double_conv(x, step / "conv" / convs)
    net.output("logits", saved.conv(x, w / "outc.conv", biased=True))
    net.metadata["task"] = "semantic"
    return net


def double_conv(x: Tensor, w: Weights) -> Tensor:
    for at in (0, 3):
        if (fused := _first_conv(w / at)).prefix != (w / at).prefix:
            x = saved.activation(saved.conv(x, fused, biased=True), w / at / 1)
        else:
            x = saved.activation(saved.norm(saved.conv(x, w / at), w / (at + 1)), w / (at + 2))
    return x


def _first_conv(w: Weights) -> Weights:
    """PyTorch's `fuse_modules` moves a convolution into a Sequential with its ReLU."""
    return w / 0 if "0.weight" in w else w


def _padded_like(x: Tensor, skip: Tensor) -> Tensor:
    """An odd size loses a row or a column on the way down. Zeros take its place."""
    rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
    return ops.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])


def _numbered(w: Weights, stem: str) -> list[Weights]:
    names = [name for name in w.children() if re.fullmatch(rf"{stem}\d+", name)]
    return [w / name for name in sorted(names, key=lambda name: int(name[len(stem) :]))]


LAYOUT = Layout("classic UNet", lambda w: {"inc", "down1", "outc"} <= set(w.children()), unet)
