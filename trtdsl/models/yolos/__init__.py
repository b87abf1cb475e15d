"""`models.yolo`: one builder, which follows the checkpoint's own list of modules."""

import math
from typing import Any, Literal

from trtdsl import ops
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.frontends.darknet import darknet
from trtdsl.frontends.darknet.files import darknet_files
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.building import build
from trtdsl.models.layout import Layout
from trtdsl.models.settling import checked
from trtdsl.models.yolos import blocks, heads
from trtdsl.models.yolos.wiring import read_wiring
from trtdsl.network import Network
from trtdsl.weights import Weights, WeightsSource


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
    """YOLOv5, v8, 11, 12 or 26, for any task, or Darknet's. It returns the decoded predictions.

    `part` stops early: at the feature maps of the backbone or neck, or at the head's raw maps.
    `end2end` chooses YOLO26's head that needs no NMS. `kpt_shape` and `activation` are for state
    dicts, which don't record them. `example=(x, y)`, one input and the model's own output, finds
    them.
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
    check_choice("part", part or "head", ("backbone", "neck", "head"))
    activation = reading.assumed(w, "activation", activation, "silu")
    *body, last = read_wiring(w, saved.named_activation(activation))
    net, stride = Network(), max(row.scale for row in body)
    channels = (
        w["0.conv.weight"].shape[1]
        if "0.conv.weight" in w
        else w["0.conv.conv.weight"].shape[1] // 4
    )
    multiple = 1 if last.kind == "Classify" else stride
    x = net.input("image", ("n", channels, f"{multiple}*h", f"{multiple}*w"))

    results: list[Tensor] = []
    for row in body:
        inputs = [results[index] for index in row.sources] if results else [x]
        if row.kind == "Concat":
            with scope(row.w.prefix):
                results.append(ops.cat(inputs, saved.settings(row.w, d=1)["d"]))
        else:
            results.append(blocks.block(inputs[0], row.w, row.hints))

    maps = {body[index].scale: results[index] for index in last.sources}
    if last.kind == "Classify":
        is_v5 = (
            "ultralytics" not in last.w.module.package if last.w.module else body[2].kind == "C3"
        )
        head = heads.classify(results[-1], last, is_v5)
    else:
        head = heads.detect(maps, last, end2end, kpt_shape)
    if part == "backbone":
        trunk = next((row.index for row in body if row.kind == "Upsample"), len(body))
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
    is_numbered = all(name.isdecimal() for name in w.children()) and len(w.children()) > 4
    return is_numbered and ("0.conv.weight" in w or "0.conv.conv.weight" in w)


LAYOUTS = [Layout("YOLO", _fits, _yolo, returns_more=True)]
