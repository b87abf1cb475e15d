"""The plain and the residual-encoder UNet of nnU-Net v2 (Isensee et al., 2021 and 2024)."""

from typing import Any

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.layout import Layout
from trtdsl.models.names import class_names
from trtdsl.models.unets import nnunet_plans
from trtdsl.models.unets.medical import Style, start
from trtdsl.network import Network
from trtdsl.ops.arguments import Ints, per_axis
from trtdsl.weights import Weights


def unet(
    w: Weights,
    activation: Any = None,
    norm_groups: int | None = None,
    eps: float | None = None,
    adn_ordering: str | None = None,
) -> Network:
    planned = nnunet_plans.architecture(w)
    if planned is None:
        style = Style.assumed(w, 0.01, activation, norm_groups, eps, adn_ordering)
    else:
        style = nnunet_plans.style(planned, activation, norm_groups, eps, adn_ordering)

    def unit(x: Tensor, w: Weights, stride: Ints = 1, act: bool = True) -> Tensor:
        x = saved.conv(x, w / "conv", stride)
        for step in _saved_order(w) if w.module else style.order:
            if step == "N":
                x = style.norm(x, w / "norm")
            elif act:
                x = style.act(x, w / "nonlin")
        reading.expect(w / "conv", *["bias"] * ("all_modules.0.bias" in w))
        saved.ignore(w / "all_modules")
        return x

    def stacked(x: Tensor, w: Weights, stride: Ints = 1) -> Tensor:
        for index in reading.numbered(w / "convs"):
            x = unit(x, w / "convs" / index, stride if index == "0" else 1)
        return x

    def residual(x: Tensor, w: Weights, stride: Ints) -> Tensor:
        y = unit(unit(x, w / "conv1", stride), w / "conv2", act=False)
        if is_strided := max(per_axis(stride, 1)) > 1:
            saved.ignore(w / "skip.0")
            x = (ops.avg_pool2d if x.ndim == 4 else ops.avg_pool3d)(x, stride)
        if "conv.weight" in (projection := w / "skip" / int(is_strided)):
            x = unit(x, projection, act=False)
        with scope(w.prefix):
            total = x + y
        activates = "nonlin2" in w.children() if w.module else "A" in style.order
        return style.act(total, w / "nonlin2") if activates else total

    encoder, decoder = w / "encoder", w / "decoder"
    ups = [decoder / "transpconvs" / index for index in (decoder / "transpconvs").children()]
    strides = (planned or {}).get("strides") or [
        1,
        *(up["weight"].shape[2:] for up in reversed(ups)),
    ]
    is_residual = "stem" in encoder.children()
    net, x = start(encoder / ("stem" if is_residual else "stages.0.0") / "convs.0.conv")
    x = stacked(x, encoder / "stem") if is_residual else x
    skips = []
    for level, stride in enumerate(strides):
        stage = encoder / "stages" / level
        for index in reading.numbered(stage / "blocks"):
            x = residual(x, stage / "blocks" / index, stride if index == "0" else 1)
        skips.append(x := x if is_residual else stacked(x, stage / 0, stride))
    for level, (up, skip) in enumerate(zip(ups, skips[-2::-1], strict=True)):
        x = saved.conv_transpose(x, up)
        with scope((decoder / "stages" / level).prefix):
            x = ops.cat([x, skip], dim=1)
        x = stacked(x, decoder / "stages" / level)
    net.output("logits", saved.conv(x, decoder / "seg_layers" / (len(ups) - 1), biased=True))
    saved.ignore(decoder / "encoder", decoder / "seg_layers")

    labels = nnunet_plans.lookup(w.metadata, "init_args", "dataset_json", "labels")
    if labels and all(isinstance(number, int) for number in labels.values()):
        net.metadata["names"] = class_names({str(n): name for name, n in labels.items()})
    if steps := nnunet_plans.for_prediction(w):
        net.metadata["nnunet"] = steps
    return net


def _saved_order(w: Weights) -> str:
    """A block has each part under its name, and all of them again in the order that they run."""
    steps = [w / "all_modules" / index for index in (w / "all_modules").children()]
    parts = {"N": (w / "norm").module, "A": (w / "nonlin").module}
    return "".join(letter for step in steps for letter in parts if step.module == parts[letter])


LAYOUT = Layout("nnU-Net", lambda w: "decoder.transpconvs.0.weight" in w, unet, returns_more=True)
