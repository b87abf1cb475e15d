"""The blocks of YOLO's backbones and necks, under the class names that checkpoints give them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from trtdsl import ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.yolos import attention, transformer
from trtdsl.models.yolos.conv import CONVS, Hints, conv
from trtdsl.weights import Weights


def block(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    kind = kind_of(w)
    if kind not in _BLOCKS:
        raise TrtDslError(
            f"The module {w.prefix!r} is a {kind}, which is in no YOLO that trtdsl knows. Use "
            "trtdsl.from_torch on the model."
        )
    return _BLOCKS[kind](x, w, hints)


def kind_of(w: Weights) -> str:
    """The saved class, or else the one that the keys point to."""
    if w.module is not None:
        return w.module.kind
    parts = set(w.children())
    if "weight" in w or not parts:
        return "Conv2d" if "weight" in w else "Upsample"
    if all(name.isdecimal() for name in parts):
        return "Sequential"
    if "conv" in parts:
        return "Classify" if "linear" in parts else "Conv" if "conv.weight" in w else "Focus"
    if "attn" in parts:
        return "PSABlock" if "ffn" in parts else "ABlock"
    if "cv1" not in parts:
        return "Detect"
    if "cv3" in parts:
        return "BottleneckCSP" if "cv4" in parts else "C3"
    hidden, joined = len(w["cv1.conv.weight"]), w["cv2.conv.weight"].shape[1]
    if "m" not in parts:
        return "SPPF" if joined == 4 * hidden else "Bottleneck"
    inner = w / "m.0.0" if "0" in (w / "m.0").children() else w / "m.0"
    if "attn" in inner.children():
        return "C2PSA" if "ffn" in inner.children() else "A2C2f"
    outputs, inputs = inner["cv1.conv.weight"].shape[:2]
    if inputs == hidden:
        return "A2C2f"
    return "C2" if joined == hidden else "C2f" if outputs == inputs else "C3k2"


def sequential(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    for name in reading.numbered(w):
        x = block(x, w / name, hints)
    return x


def focus(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    with scope(w.prefix):
        x = ops.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], dim=1)
    return conv(x, w / "conv", hints)


def bottleneck(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    return with_shortcut(x, conv(conv(x, w / "cv1", hints), w / "cv2", hints), w, hints)


def with_shortcut(x: Tensor, y: Tensor, w: Weights, hints: Hints) -> Tensor:
    with scope(w.prefix):
        return x + y if saved.settings(w, add=not hints.in_neck)["add"] else y


def joined(parts: list[Tensor], w: Weights, name: str, hints: Hints) -> Tensor:
    with scope(w.prefix):
        x = ops.cat(parts, dim=1)
    return conv(x, w / name, hints)


def halves(x: Tensor, w: Weights, hints: Hints) -> list[Tensor]:
    x = conv(x, w / "cv1", hints)
    with scope(w.prefix):
        return list(x.chunk(2, 1))


def csp(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    deep = saved.conv(sequential(conv(x, w / "cv1", hints), w / "m", hints), w / "cv3")
    x = saved.norm(ops.cat([deep, saved.conv(x, w / "cv2")], dim=1), w / "bn", hints.eps)
    return conv(saved.activation(x, w / "act", hints.act), w / "cv4", hints)


def c3(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    deep = sequential(conv(x, w / "cv1", hints), w / "m", hints)
    return joined([deep, conv(x, w / "cv2", hints)], w, "cv3", hints)


def c2(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    a, b = halves(x, w, hints)
    return joined([sequential(a, w / "m", hints), b], w, "cv2", hints)


def c2psa(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    a, b = halves(x, w, hints)
    return joined([a, sequential(b, w / "m", hints)], w, "cv2", hints)


def chain(parts: list[Tensor], w: Weights, hints: Hints, names: Sequence[str] = ()) -> list[Tensor]:
    """Each inner block reads the last part and adds one."""
    for name in names or [f"m.{index}" for index in reading.numbered(w / "m")]:
        parts.append(block(parts[-1], w / name, hints))
    return parts


def c2f(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    return joined(chain(halves(x, w, hints), w, hints), w, "cv2", hints)


def c3k2(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    """A C2f that keeps its shortcuts in the neck too."""
    return c2f(x, w, dataclasses.replace(hints, in_neck=False))


def a2c2f(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    parts = chain([conv(x, w / "cv1", hints)], w, dataclasses.replace(hints, in_neck=False))
    y = joined(parts, w, "cv2", hints)
    with scope(w.prefix):
        return x + y * w["gamma"][:, None, None] if "gamma" in w else y


def spp(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    x = conv(x, w / "cv1", hints)
    pools = [saved.max_pool(x, w / "m" / name, 5, 1, 2) for name in (w / "m").children()]
    return joined([x, *pools], w, "cv2", hints)


def sppf(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    parts = [conv(x, w / "cv1", hints, act=not hints.is_26)]
    for _ in range(w["cv2.conv.weight"].shape[1] // int(parts[0].shape[1]) - 1):
        parts.append(saved.max_pool(parts[-1], w / "m", 5, 1, 2))
    y = joined(parts, w, "cv2", hints)
    adds = w.module.attributes.get("add") if w.module else hints.is_26 and hints.scale == 32
    with scope(w.prefix):
        return x + y if adds else y


def elan(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    """YOLOv9's (Wang et al., 2024), as are the next three."""
    return joined(chain(halves(x, w, hints), w, hints, ["cv2", "cv3"]), w, "cv4", hints)


def spp_elan(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    parts = chain([conv(x, w / "cv1", hints)], w, hints, ["cv2", "cv3", "cv4"])
    return joined(parts, w, "cv5", hints)


def aconv(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    with scope(w.prefix):
        x = ops.avg_pool2d(x, 2, 1)
    return conv(x, w / "cv1", hints)


def adown(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    with scope(w.prefix):
        a, b = ops.avg_pool2d(x, 2, 1).chunk(2, 1)
        b = ops.max_pool2d(b, 3, 2, 1)
    parts = [conv(a, w / "cv1", hints), conv(b, w / "cv2", hints)]
    with scope(w.prefix):
        return ops.cat(parts, dim=1)


def psa(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    a, b = halves(x, w, hints)
    return joined([a, attention.psa_block(b, w, hints)], w, "cv2", hints)


def hg_stem(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    """That of PP-HGNetV2, which is RT-DETR's backbone."""
    x = zero_pad(conv(x, w / "stem1", hints), w)
    deep = conv(zero_pad(conv(x, w / "stem2a", hints), w), w / "stem2b", hints)
    x = joined([saved.max_pool(x, w / "pool", 2, 1), deep], w, "stem3", hints)
    return conv(x, w / "stem4", hints)


def hg_block(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    y = conv(joined(chain([x], w, hints), w, "sc", hints), w / "ec", hints)
    return with_shortcut(x, y, w, hints)


def rep_c3(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    deep, shallow = block(conv(x, w / "cv1", hints), w / "m", hints), conv(x, w / "cv2", hints)
    with scope(w.prefix):
        x = deep + shallow
    return block(x, w / "cv3", hints)


def resnet_block(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    deep, x = _in_turn("cv1", "cv2", "cv3")(x, w, hints), block(x, w / "shortcut", hints)
    with scope(w.prefix):
        return ops.relu(deep + x)


def zero_pad(x: Tensor, w: Weights) -> Tensor:
    with scope(w.prefix):
        return ops.pad(x, saved.settings(w, padding=[0, 1, 0, 1])["padding"])


def _in_turn(*names: str) -> Callable[[Tensor, Weights, Hints], Tensor]:
    return lambda x, w, hints: functools.reduce(lambda y, n: block(y, w / n, hints), names, x)


_BLOCKS: dict[str, Callable[[Tensor, Weights, Hints], Tensor]] = {
    **dict.fromkeys(CONVS, lambda x, w, hints: conv(x, w, hints, hints.stride)),
    **dict.fromkeys(("Bottleneck", "RepBottleneck"), bottleneck),
    **dict.fromkeys(("C2f", "C2fCIB"), c2f),
    **dict.fromkeys(("C3", "C3k", "RepCSP"), c3),
    **dict.fromkeys(("ELAN1", "RepNCSPELAN4"), elan),
    **dict.fromkeys(("Identity", "Silence"), _in_turn()),
    "A2C2f": a2c2f,
    "ABlock": attention.area_block,
    "AConv": aconv,
    "ADown": adown,
    "AIFI": transformer.aifi,
    "BottleneckCSP": csp,
    "C2": c2,
    "C2PSA": c2psa,
    "C3k2": c3k2,
    "CBLinear": _in_turn("conv"),
    "CIB": lambda x, w, hints: with_shortcut(x, block(x, w / "cv1", hints), w, hints),
    "Conv2d": lambda x, w, _: saved.conv(x, w, biased=True),
    "ConvTranspose2d": lambda x, w, _: saved.conv_transpose(x, w),
    "Focus": focus,
    "HGBlock": hg_block,
    "HGStem": hg_stem,
    "LightConv": _in_turn("conv1", "conv2"),
    "MaxPool2d": lambda x, w, _: saved.max_pool(x, w, 2, 2),
    "PSA": psa,
    "PSABlock": attention.psa_block,
    "RepC3": rep_c3,
    "ResNetBlock": resnet_block,
    "ResNetLayer": _in_turn("layer"),
    "SCDown": _in_turn("cv1", "cv2"),
    "SPP": spp,
    "SPPELAN": spp_elan,
    "SPPF": sppf,
    "Sequential": sequential,
    "Upsample": lambda x, w, _: saved.upsample(x, w, "nearest"),
    "ZeroPad2d": lambda x, w, _: zero_pad(x, w),
}
