"""The plain and the residual-encoder UNet of nnU-Net v2 (Isensee et al., 2021 and 2024)."""

from typing import Any

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.layout import Layout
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
    planned = _planned_architecture(w)
    eps = eps or (planned.get("norm_op_kwargs") or {}).get("eps")
    order = _planned_order(planned) if adn_ordering is None else adn_ordering
    style = Style.of(activation or _planned_activation(planned), norm_groups, eps, order)

    def unit(x: Tensor, w: Weights, stride: Ints = 1, act: bool = True) -> Tensor:
        x = saved.conv(x, w / "conv", stride)
        for step in _saved_order(w) if w.module else style.order:
            if step == "N":
                x = style.norm(x, w / "norm")
            elif act:
                x = style.act(x, w / "nonlin")
        saved.ignore(w / "all_modules")
        return x

    def stacked(x: Tensor, w: Weights, stride: Ints = 1) -> Tensor:
        for index in (w / "convs").children():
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
    strides = planned.get("strides") or [1, *(up["weight"].shape[2:] for up in reversed(ups))]
    is_residual = "stem" in encoder.children()
    net, x = start(encoder / ("stem" if is_residual else "stages.0.0") / "convs.0.conv")
    x = stacked(x, encoder / "stem") if is_residual else x
    skips = []
    for level, stride in enumerate(strides):
        stage = encoder / "stages" / level
        for index in (stage / "blocks").children():
            x = residual(x, stage / "blocks" / index, stride if index == "0" else 1)
        skips.append(x := x if is_residual else stacked(x, stage / 0, stride))
    for level, (up, skip) in enumerate(zip(ups, skips[-2::-1], strict=True)):
        x = saved.conv_transpose(x, up)
        with scope((decoder / "stages" / level).prefix):
            x = ops.cat([x, skip], dim=1)
        x = stacked(x, decoder / "stages" / level)
    net.output("logits", saved.conv(x, decoder / "seg_layers" / (len(ups) - 1)))
    saved.ignore(decoder / "encoder", decoder / "seg_layers")

    labels = _lookup(w.metadata, "init_args", "dataset_json", "labels")
    if labels and all(isinstance(number, int) for number in labels.values()):
        net.metadata["names"] = sorted(labels, key=labels.__getitem__)
    return net


def _saved_order(w: Weights) -> str:
    """A block has each part under its name, and all of them again in the order that they run."""
    steps = [w / "all_modules" / index for index in (w / "all_modules").children()]
    parts = {"N": (w / "norm").module, "A": (w / "nonlin").module}
    return "".join(letter for step in steps for letter in parts if step.module == parts[letter])


def _planned_architecture(w: Weights) -> dict[str, Any]:
    """The constructor's arguments, from the plans that a training checkpoint keeps."""
    arguments = _lookup(w.metadata, "init_args")
    configurations, name = (
        _lookup(arguments, "plans", "configurations"),
        arguments.get("configuration"),
    )
    for _ in configurations:
        if found := _lookup(configurations, str(name), "architecture", "arch_kwargs"):
            return found
        name = _lookup(configurations, str(name)).get("inherits_from")
    return {}


def _planned_order(planned: dict[str, Any]) -> str:
    order = "N" * bool(planned.get("norm_op", True)) + "A" * bool(planned.get("nonlin", True))
    return order[::-1] if planned.get("nonlin_first") else order


def _planned_activation(planned: dict[str, Any]) -> Any:
    name = str(planned.get("nonlin") or "LeakyReLU").rpartition(".")[2].lower()
    slope = _lookup(planned, "nonlin_kwargs").get("negative_slope", 0.01)
    return ("leaky_relu", slope) if name in ("leakyrelu", "prelu") else name


def _lookup(tree: Any, *path: str) -> dict[str, Any]:
    for name in path:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


LAYOUT = Layout("nnU-Net", lambda w: "decoder.transpconvs.0.weight" in w, unet)
