"""YOLO's heads, and the decoding of their maps, which stays in FP32."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl import layers, ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.smp import IMAGENET
from trtdsl.models.yolos import transformer, world
from trtdsl.models.yolos.blocks import block
from trtdsl.models.yolos.conv import conv
from trtdsl.models.yolos.wiring import Row
from trtdsl.ops.joining import vector
from trtdsl.ops.suppression import pick
from trtdsl.sizes import minimum
from trtdsl.weights import Weights

_KINDS = [f"{task}{age}" for task in ("Segment", "Pose", "OBB") for age in ("", "26")]


@dataclass(frozen=True)
class Head:
    raw: dict[str, Tensor]
    decoded: dict[str, Tensor]
    metadata: dict[str, Any]


def detect(
    maps: dict[int, Tensor], row: Row, end2end: bool | None, kpt_shape: Any, text: Array | None
) -> Head:
    """`maps` are the neck's, by stride. `text` has YOLO-World's embedding of each class."""
    kinds = ["Detect", "v10Detect", *_KINDS] if text is None else ["WorldDetect"]
    saved.kind_of(row.w, kinds, "a YOLO head")
    if "anchors" in row.w:
        found = anchored(maps, row)
    else:
        found = anchor_free(maps, row, end2end, kpt_shape, text)
    if "proto" in row.w.children():
        found.raw["prototypes"] = found.decoded["prototypes"] = prototypes(list(maps.values()), row)
        found.metadata["task"] = "segment"
    return found


def classify(x: Tensor, row: Row, is_v5: bool) -> Head:
    """The YOLOv5 repository's classifiers end in logits, and Ultralytics' in a softmax."""
    x = conv(x, row.w / "conv", row.hints)
    saved.ignore(row.w / "pool")
    reading.expect(row.w / "linear", "bias")
    with scope(row.w.prefix):
        logits = layers.linear(x.mean((2, 3)), row.w / "linear")
        if is_v5:
            return Head({"logits": logits}, {"logits": logits}, {"task": "classify", **IMAGENET})
        return Head({"logits": logits}, {"scores": logits.softmax(1)}, {"task": "classify"})


def queries(maps: list[Tensor], row: Row, image: Shape) -> Head:
    """RT-DETR's: a row for each of the best pairs of query and class, as `best_pairs` has them."""
    boxes, logits = transformer.decoder(maps, row.w)
    cells, classes = sum(x.shape[2] * x.shape[3] for x in maps), logits.shape[2]
    with scope(f"{row.w.prefix}.rank"):
        most = saved.settings(row.w, num_queries=300)["num_queries"]
        pairs = ops.topk(logits.flatten(1), minimum(cells * classes, most))
    with scope(f"{row.w.prefix}.decode", precision="fp32"):
        centre, sides = pick(boxes, pairs.indices // classes).chunk(2, 2)
        size = vector(*image[::-1])
        found = ops.stack([pairs.values.sigmoid(), pairs.indices % classes], dim=2)
        corners = [(centre - sides / 2) * size, (centre + sides / 2) * size]
        predictions = ops.cat([*corners, found], dim=2)
    facts = {"task": "detect", "head": "end2end", "classes": classes, "fit": "stretch"}
    raw = {"boxes": boxes, "scores": logits}
    return Head(raw, {"predictions": predictions}, facts | {"architecture": "RT-DETR"})


def anchored(maps: dict[int, Tensor], row: Row) -> Head:
    """YOLOv5's: a row for each anchor, of the box, the objectness, classes and mask weights."""
    w, raw, rows = row.w, {}, []
    masks = len(w.get("proto.cv3.conv.weight", ()))
    for level, (stride, x) in enumerate(maps.items()):
        raw[f"p{stride.bit_length() - 1}"] = x = saved.conv(x, w / "m" / level, biased=True)
        sizes = w["anchors"][level].astype(np.float32)[:, None] * stride
        with scope(f"{w.prefix}.decode.{level}", precision="fp32"):
            centres = cell_centres(x).transpose(0, 1)
            x = x.reshape(x.shape[0], len(sizes), x.shape[1] // len(sizes), -1).transpose(2, 3)
            y = x[..., : x.shape[3] - masks].sigmoid()
            box = [(2 * y[..., :2] - 1 + centres) * stride, y[..., 2:4] * y[..., 2:4] * (4 * sizes)]
            rows.append(
                ops.cat([*box, y[..., 4:], *([x[..., -masks:]] if masks else [])], 3).flatten(1, 2)
            )
    w.get("anchor_grid")  # old files repeat the anchors there
    with scope(f"{w.prefix}.decode", precision="fp32"):
        predictions = ops.cat(rows, dim=1)
    facts = {"task": "detect", "head": "anchors", "classes": predictions.shape[2] - 5 - masks}
    return Head(raw, {"predictions": predictions}, facts)


def anchor_free(
    maps: dict[int, Tensor], row: Row, end2end: bool | None, kpt_shape: Any, text: Array | None
) -> Head:
    """A column for each cell, of the box, the classes, and a mask, keypoints or an angle."""
    w = row.w
    end2end = _is_end2end(w, end2end)
    raw, flat = {}, {}
    roles = {"cv2": "boxes", "cv3": "scores"} | ({"cv4": "extras"} if text is None else {})
    for name, role in roles.items():
        branch = "one2one_" * end2end + name
        for level, (stride, x) in enumerate(maps.items() if branch in w.children() else ()):
            x = block(x, w / branch / level, row.hints)
            if f"{branch}_kpts" in w.children():
                x = saved.conv(x, w / f"{branch}_kpts" / level)
            if role == "scores" and text is not None:
                x = world.contrast(x, text, w / "cv4" / level)
            raw[f"p{stride.bit_length() - 1}_{role}"] = x
        if parts := [x for key, x in raw.items() if key.endswith(role)]:
            with scope(f"{w.prefix}.{role}"):
                flat[role] = ops.cat([x.flatten(2) for x in parts], dim=2)
    unused = [
        n
        for n in w.children()
        if "cv" in n and (n.startswith("one2one_") != end2end or "sigma" in n)
    ]
    saved.ignore(w / "flow_model", *(w / name for name in unused))

    classes, extras = flat["scores"].shape[1], flat.get("extras")
    facts: dict[str, Any] = {
        "task": "detect",
        "head": "end2end" if end2end else "cells",
        "classes": classes,
    }
    with scope(f"{w.prefix}.decode", precision="fp32"):
        centres = ops.cat([cell_centres(x) for x in maps.values()], dim=1)
        strides = ops.cat([ops.full([x.shape[2] * x.shape[3]], float(n)) for n, x in maps.items()])
        before, after = distances(flat["boxes"], w / "dfl.conv").chunk(2, 1)
        offset = (after - before) / 2
        if extras is not None and "proto" not in w.children():
            if extras.shape[1] == 1:
                extras = extras if _is_26(row) else (extras.sigmoid() - 0.25) * math.pi
                offset, facts["task"] = rotated(offset, extras), "obb"
            else:
                shape = _keypoint_shape(w, int(extras.shape[1]), kpt_shape)
                extras = keypoints(extras, shape, centres, strides, _is_26(row))
                facts |= {"task": "pose", "kpt_shape": shape}
        is_corners = end2end and facts["task"] != "obb"
        box = (
            [centres - before, centres + after]
            if is_corners
            else [centres + offset, before + after]
        )
        parts = [
            ops.cat(box, dim=1) * strides,
            flat["scores"].sigmoid(),
            *([] if extras is None else [extras]),
        ]
        predictions = (
            best_pairs(parts, saved.settings(w, max_det=300)["max_det"])
            if end2end
            else ops.cat(parts, dim=1)
        )
    return Head(raw, {"predictions": predictions}, facts)


def cell_centres(x: Tensor) -> Tensor:
    """(2, cells): the x and y of the middle of each cell of a map, in cells."""
    height, width = x.shape[2:]
    cells = ops.arange(height * width)
    return ops.stack([cells % width, cells // width]) + 0.5


def distances(boxes: Tensor, w: Weights) -> Tensor:
    """To each side of the box: the mean of a distribution over bins, where the model has one."""
    if "weight" not in w:
        return boxes
    bins = w["weight"].reshape(-1, 1)
    shares = boxes.reshape(boxes.shape[0], 4, len(bins), -1).softmax(2)
    return (shares * bins).sum(2)


def rotated(offset: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = offset.chunk(2, 1), ops.cos(angle), ops.sin(angle)
    return ops.cat([x * cos - y * sin, x * sin + y * cos], dim=1)


def keypoints(x: Tensor, shape: list[int], centres: Tensor, strides: Tensor, is_26: bool) -> Tensor:
    points = x.reshape(x.shape[0], *shape, -1)
    places = (
        points[:, :, :2] + centres if is_26 else 2 * points[:, :, :2] + centres - 0.5
    ) * strides
    visible = [points[:, :, 2:].sigmoid()] if shape[1] == 3 else []
    return ops.cat([places, *visible], dim=2).flatten(1, 2)


def best_pairs(parts: list[Tensor], count: int) -> Tensor:
    """A row for each of the best pairs of cell and class: box, score, class and the rest."""
    boxes, scores, *extras = (x.transpose(1, 2) for x in parts)
    _, cells, classes = scores.shape
    places = ops.topk(scores.amax(2), minimum(cells, count)).indices
    pairs = ops.topk(pick(scores, places).flatten(1), places.shape[1])
    places = pick(places, pairs.indices // classes)
    found = ops.stack([pairs.values, pairs.indices % classes], dim=2)
    return ops.cat([pick(boxes, places), found, *(pick(x, places) for x in extras)], dim=2)


def prototypes(maps: list[Tensor], row: Row) -> Tensor:
    w, x = row.w / "proto", maps[0]
    if "feat_fuse" in w.children():
        for level, coarse in enumerate(maps[1:]):
            x = x + ops.interpolate(conv(coarse, w / "feat_refine" / level, row.hints), x.shape[2:])
        x = conv(x, w / "feat_fuse", row.hints)
        saved.ignore(w / "semseg")
    x = conv(x, w / "cv1", row.hints)
    if "upsample.weight" in w:
        reading.expect(w / "upsample", "bias")
        x = saved.conv_transpose(x, w / "upsample")
    else:
        x = saved.upsample(x, w / "upsample", "nearest")
    return conv(conv(x, w / "cv2", row.hints), w / "cv3", row.hints)


def _is_26(row: Row) -> bool:
    return row.kind.endswith("26") if row.w.module else row.hints.is_26


def _is_end2end(w: Weights, wanted: bool | None) -> bool:
    present = [is_it for is_it in (False, True) if "one2one_" * is_it + "cv2" in w.children()]
    if wanted is not None and wanted not in present:
        raise TrtDslError(f"This YOLO has only the head for end2end={not wanted}. Leave that out.")
    if wanted is not None or len(present) == 1:
        return present[0] if wanted is None else wanted
    reading.assumed(w, "end2end", wanted, False)
    return any(saved.settings(w, _end2end=False, end2end=False).values())


def _keypoint_shape(w: Weights, channels: int, given: Any) -> list[int]:
    reading.offer("kpt_shape", None, [(channels // n, n) for n in (3, 2) if channels % n == 0], 0)
    shape = list(given or saved.settings(w, kpt_shape=(17, 3))["kpt_shape"])
    if len(shape) != 2 or shape[1] not in (2, 3) or shape[0] * shape[1] != channels:
        raise TrtDslError(
            f"The pose head has {channels} outputs. Give kpt_shape=(points, 2 or 3), to match them."
        )
    return shape
