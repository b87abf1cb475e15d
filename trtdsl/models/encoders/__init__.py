"""The encoders of UNets and FPNs, told apart by their keys."""

import re

from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading
from trtdsl.models.encoders import efficientnet, resnet, timm_mobile, torchvision_mobile
from trtdsl.models.encoders.features import Features
from trtdsl.weights import Weights


def encode(x: Tensor, w: Weights, name: str = "", eps: float | None = None) -> Features:
    """`name` is the encoder's in its package. It tells apart timm's models that share keys."""
    if re.search(r"blur|resne\w?taa", name):
        raise TrtDslError(
            f"The encoder {name!r} is anti-aliased, which its weights don't show and trtdsl "
            "doesn't build. Use trtdsl.from_torch on the model."
        )
    is_wrapped = w.children() == ["model"]
    w = w / "model" if is_wrapped else w
    parts = set(w.children())
    if not name and "conv_stem" in parts:
        reading.guess(w, "encoder", "an encoder whose name doesn't start with tf_")
        reading.offer("encoder", None, ["tf_"], 1)
        reading.settled("encoder", "timm", not w.module)
    if {"conv1", "layer1"} <= parts:
        return resnet.resnet(x, w, eps)
    if {"conv_stem", "blocks"} <= parts:
        return timm_mobile.mobile(x, w, name, eps, stem_is_first=not is_wrapped)
    if {"_conv_stem", "_blocks"} <= parts:
        return efficientnet.efficientnet(x, w, eps)
    w = w / "features" if "features" in parts else w
    if "1.conv.0.0.weight" in w:
        return torchvision_mobile.mobilenet_v2(x, w, eps)
    if "1.0.block.1.fc1.weight" in w:
        return torchvision_mobile.efficientnet(x, w, eps)
    if "15.block.2.fc1.weight" in w:  # its detectors have PyTorch's usual epsilon
        return torchvision_mobile.mobilenet_v3(x, w, 1e-5 if eps is None else eps)
    raise TrtDslError(
        f"The encoder {w.prefix!r}, with the keys {listing(list(w), 3)}, is no ResNet, ResNeXt, "
        "MobileNetV2 or EfficientNet. Use trtdsl.from_torch on the model."
    )


def input_channels(w: Weights) -> int:
    """The channels that the encoder's first convolution takes."""
    stems = ("conv1", "conv1.0", "conv_stem", "_conv_stem", "features.0.0", "0.0")
    keys = [f"{wrapper}{stem}.weight" for wrapper in ("", "model.") for stem in stems]
    return next((w[key].shape[1] for key in keys if key in w), 3)
