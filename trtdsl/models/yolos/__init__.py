"""`models.yolo`: one builder, which follows the checkpoint's own list of modules."""

import math
from typing import Any, Literal

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.frontends.darknet import darknet
from trtdsl.frontends.darknet.files import darknet_files
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.building import build
from trtdsl.models.layout import Layout
from trtdsl.models.names import class_names
from trtdsl.models.settling import checked
from trtdsl.models.yolos import blocks, heads, world
from trtdsl.models.yolos.wiring import UPSAMPLERS, Row, needs_its_modules, read_wiring
from trtdsl.network import Network
from trtdsl.weights import Weights, WeightsSource

_STEMS = ("0.conv", "0.conv.conv", "0.stem1.conv", "0.layer.0.conv", "1.conv")


def yolo(
    weights: WeightsSource,
    *,
    part: Literal["backbone", "neck", "head"] | None = None,
    end2end: bool | None = None,
    kpt_shape: tuple[int, int] | None = None,
    activation: Any = None,
    example: Any = None,
    strict: bool = True,
) -> Network:
    """Any of Ultralytics' YOLOs, YOLO-World, RT-DETR or Darknet's. It returns decoded predictions.

    `part` stops early: at the feature maps of the backbone or neck, or at the head's raw maps.
    `end2end` chooses the head of YOLOv10 or 26 that needs no NMS. `kpt_shape` and `activation` are
    for state dicts, which don't record them. `example=(x, y)`, one input and the model's own
    output, finds them.
    """
    options = {"part": part, "end2end": end2end, "kpt_shape": kpt_shape, "activation": activation}
    if files := darknet_files(weights):
        return checked(darknet(*files, **options), example)
    return build("YOLO", LAYOUTS, weights, options | {"example": example}, strict)


def _yolo(
    w: Weights,
    part: str | None = None,
    end2end: bool | None = None,
    kpt_shape: tuple[int, int] | None = None,
    activation: Any = None,
) -> Network:
    return _network(w, part, end2end, kpt_shape, activation)


def _world(w: Weights, part: str | None = None) -> Network:
    """Its classes are those that it had when it was saved."""
    saved.ignore(w / "clip_model")
    net = _network(w / "model", part, text=w["txt_feats"][0])
    if names := class_names(saved.settings(w, names=None)["names"]):
        net.metadata["names"] = names
    return net


def _network(
    w: Weights,
    part: str | None,
    end2end: bool | None = None,
    kpt_shape: tuple[int, int] | None = None,
    activation: Any = None,
    text: Array | None = None,
) -> Network:
    check_choice("part", part or "head", ("backbone", "neck", "head"))
    activation = reading.assumed(w, "activation", activation, "silu")
    *body, last = read_wiring(w, saved.named_activation(activation))
    net, stride = Network(), max(row.scale for row in body)
    stem = next((w[key] for name in _STEMS if (key := f"{name}.weight") in w), None)
    channels = 3 if stem is None else stem.shape[1] // (4 if body[0].kind == "Focus" else 1)
    multiple = 1 if last.kind == "Classify" else stride
    x = net.input("image", ("n", channels, f"{multiple}*h", f"{multiple}*w"))

    results = _body(x, body, text)
    maps = {body[index].scale: results[index] for index in last.sources}
    if last.kind == "Classify":
        is_v5 = (
            "ultralytics" not in last.w.module.package if last.w.module else body[2].kind == "C3"
        )
        head = heads.classify(results[-1], last, is_v5)
    elif last.kind == "RTDETRDecoder":
        if end2end is False:
            raise TrtDslError("RT-DETR has only a head that needs no NMS. Leave out end2end.")
        head = heads.queries(list(maps.values()), last, x.shape[2:])
    else:
        head = heads.detect(maps, last, end2end, kpt_shape, text)
    if part == "backbone":
        trunk = next((row.index for row in body if row.kind in UPSAMPLERS), len(body))
        maps = {row.scale: results[row.index] for row in body[:trunk] if row.scale >= min(*maps, 8)}
    if part in ("backbone", "neck"):
        outputs = {f"p{int(math.log2(scale))}": x for scale, x in maps.items()}
    else:
        outputs = head.raw if part else head.decoded
    for name, x in outputs.items():
        net.output(name, x)
    net.metadata = (
        {"task": "features"} if part else head.metadata | _image_size(w, last.kind, stride)
    )
    return net


def _body(image: Tensor, rows: list[Row], text: Array | None) -> list[Tensor]:
    """The result of each module of the backbone and the neck."""
    results: list[Tensor] = []
    guide = None if text is None else ops.constant(text[None], "float32")
    for row in rows:
        inputs = [results[index] for index in row.sources] if results else [image]
        x = inputs[0]
        if row.kind == "Concat":
            with scope(row.w.prefix):
                x = ops.cat(inputs, saved.settings(row.w, d=1)["d"])
        elif row.kind == "CBFuse":
            x = _fused(inputs, [rows[index].w for index in row.sources], row.w)
        elif row.kind == "C2fAttn" and guide is not None:
            x = world.guided_c2f(x, guide, row.w, row.hints)
        elif row.kind == "ImagePoolingAttn" and guide is not None:
            guide = world.image_aware(guide, inputs, row.w)
        else:
            x = blocks.block(x, row.w, row.hints)
        results.append(x)
    return results


def _fused(maps: list[Tensor], makers: list[Weights], w: Weights) -> Tensor:
    """YOLOv9e adds a share of the channels of its first backbone's maps to each of its second's."""
    with scope(w.prefix):
        total = maps[-1]
        for x, maker, index in zip(maps, makers, saved.settings(w, idx=[])["idx"], strict=False):
            share = x.split(saved.settings(maker, c2s=[])["c2s"], 1)[index]
            total = total + ops.interpolate(share, total.shape[2:])
        return total


def _image_size(w: Weights, head: str, stride: int) -> dict[str, Any]:
    """The size that the model was trained at."""
    records = [w.metadata.get(name) for name in ("train_args", "opt", "args")]
    sizes = [record.get("imgsz") for record in records if isinstance(record, dict)]
    size = next(filter(None, sizes), 224 if head == "Classify" else 640)
    sides = size if isinstance(size, list) else [size]
    if not all(isinstance(side, int) and side > 0 for side in sides):
        raise TrtDslError(
            f"The checkpoint's image size, {size!r}, is damaged. Give its state dict."
        )
    return {
        "size": [math.ceil(side / stride) * stride for side in (sides[0], sides[-1])],
        "stride": stride,
    }


def _fits(w: Weights) -> bool:
    if len(w.children()) <= 4 or not all(name.isdecimal() for name in w.children()):
        return False
    stems = _STEMS if needs_its_modules(w) else _STEMS[:2]
    has_wiring = None not in saved.settings(w / 0, f=None, i=None).values()
    return has_wiring or any(f"{name}.weight" in w for name in stems)


LAYOUTS = [
    Layout("YOLO", _fits, _yolo, returns_more=True),
    Layout("YOLO-World", lambda w: "txt_feats" in w and _fits(w / "model"), _world, True),
]
