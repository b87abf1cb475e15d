"""What every model of segmentation-models-pytorch has: an encoder, a decoder and heads."""

from collections.abc import Callable, Mapping
from typing import Any

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.encoders import encode, input_channels
from trtdsl.models.smp_config import argument, check_encoder_arguments, note_guess
from trtdsl.network import Network
from trtdsl.weights import Weights

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

_FINAL: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "softmax": lambda x: ops.softmax(x, 1),
    "logsoftmax": lambda x: ops.log_softmax(x, 1),
}


def segmentation_model(
    w: Weights,
    decode: Callable[[list[Tensor]], Tensor],
    multiple: int,
    upsampling: int,
    encoder: str | None,
    eps: float | None,
    final_activation: str | None,
    aux_params: Mapping[str, Any] | None,
) -> Network:
    """`decode` gets the image and the encoder's maps. Sizes must be multiples of `multiple`."""
    check_encoder_arguments(w)
    note_guess(w, "activation", "final_activation", final_activation, "identity")
    eps = argument(w, "bn_eps") if eps is None else eps
    net, channels = Network(), input_channels(w / "encoder")
    image = net.input("image", ("n", channels, f"{multiple}*h", f"{multiple}*w"))
    pyramid = encode(image, w / "encoder", encoder or argument(w, "encoder_name", ""), eps).pyramid
    features = [image, *pyramid[: encoder_depth(w, _deepest_read(w, pyramid))]]

    head = w / "segmentation_head"
    x = saved.conv(decode(features), head / 0, biased=True)
    if (head / 1).module is not None:
        upsampling = int(saved.settings(head / 1, scale_factor=1)["scale_factor"])
    if upsampling > 1:
        with scope((head / 1).prefix):
            x = ops.interpolate(x, None, upsampling, "bilinear", align_corners=True)
    final = _final(head / "2.activation", final_activation or argument(w, "activation"))
    with scope(head.prefix):
        net.output("logits" if final == "identity" else "scores", _FINAL[final](x))
    if "classification_head.3.weight" in w:
        note_guess(
            w, "aux_params", "aux_params", aux_params, {"pooling": "avg", "activation": None}
        )
        reading.expect(w / "classification_head.3", "bias")
        net.output(
            "labels", _classify(features[-1], w, aux_params or argument(w, "aux_params", {}))
        )
    elif aux_params:
        raise TrtDslError("This model has no classification head. Leave out aux_params.")
    threshold = 0.5 if final == "sigmoid" else 0.0
    net.metadata = {
        "task": "semantic",
        "threshold": threshold,
        **(IMAGENET if channels == 3 else {}),
    }
    return net


def encoder_depth(w: Weights, default: int) -> int:
    """A UNet's decoder has a step for each level. An FPN's has four, whatever the depth."""
    blocks = (w / "decoder.blocks").children()
    steps = len([name for name in blocks if name.isdecimal() or name.startswith("x_0_")])
    return (
        steps
        or saved.settings(w / "encoder", _depth=argument(w, "encoder_depth", default))["_depth"]
    )


def _deepest_read(w: Weights, pyramid: list[Tensor]) -> int:
    """Some encoders keep the stages below their depth. An FPN's top has the width that it reads."""
    top = w.get("decoder.p5.weight")
    widths = [] if top is None else [x.shape[1] == top.shape[1] for x in pyramid]
    return max((depth for depth, fits in enumerate(widths, 1) if fits), default=len(pyramid))


def _final(w: Weights, name: str | None) -> str:
    kind = saved.kind_of(
        w, ("Identity", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"), "an activation"
    )
    name = (name or kind or "identity").lower().removesuffix("2d")
    check_choice("final_activation", name, _FINAL)
    return name


def _classify(x: Tensor, w: Weights, given: Mapping[str, Any]) -> Tensor:
    head = w / "classification_head"
    check_choice("The pooling of aux_params", given.get("pooling", "avg"), ("avg", "max"))
    kind = saved.kind_of(head / 0, ("AdaptiveAvgPool2d", "AdaptiveMaxPool2d"), "pooling") or ""
    saved.ignore(head / 1)
    with scope(head.prefix):
        x = x.amax((2, 3)) if "Max" in kind or given.get("pooling") == "max" else x.mean((2, 3))
        return _FINAL[_final(head / "4.activation", given.get("activation"))](
            layers.linear(x, head / 3)
        )
