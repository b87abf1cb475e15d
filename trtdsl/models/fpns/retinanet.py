"""torchvision's RetinaNet (Lin et al., 2017), v1 and v2, from an image to its boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.encoders import input_channels
from trtdsl.models.fpns.backbone import pyramid
from trtdsl.models.layout import Layout
from trtdsl.models.smp import IMAGENET
from trtdsl.network import Network
from trtdsl.ops.suppression import pick
from trtdsl.sizes import maximum, minimum, ratio, scaled
from trtdsl.weights import Weights

_SIZES = [[int(side * 2 ** (third / 3)) for third in range(3)] for side in (32, 64, 128, 256, 512)]


def retinanet(
    w: Weights,
    encoder: str | None = None,
    eps: float | None = None,
    return_layers: Sequence[str] | None = None,
    min_size: int | None = None,
    max_size: int | None = None,
    anchor_sizes: Sequence[Sequence[float]] | None = None,
    aspect_ratios: Sequence[float] | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_count: int | None = None,
) -> Network:
    own = saved.settings(
        w, score_thresh=0.05, nms_thresh=0.5, detections_per_img=300, topk_candidates=1000
    )
    reading.assumed(w, "min_size", min_size, 800)
    reading.assumed(w, "max_size", max_size, 1333)
    reading.assumed(w, "anchor_sizes", anchor_sizes, _SIZES)
    reading.assumed(w, "aspect_ratios", aspect_ratios, [0.5, 1, 2])
    reading.assumed(w, "score_threshold", score_threshold, own["score_thresh"])
    reading.assumed(w, "iou_threshold", iou_threshold, own["nms_thresh"])
    reading.assumed(w, "max_count", max_count, own["detections_per_img"])
    net = Network()
    image = net.input("image", ("n", input_channels(w / "backbone.body"), "h", "w"))
    with scope("transform"):
        x, size = transform(image, w / "transform", min_size, max_size)
    levels = pyramid(x, w / "backbone", {}, encoder, eps, return_layers).values()
    anchors = cell_anchors(w, anchor_sizes, aspect_ratios, len(levels))

    found = []
    for index, (level, cell) in enumerate(zip(levels, anchors, strict=True)):
        logits = tower(level, w / "head.classification_head", "cls_logits", len(cell), index)
        deltas = tower(level, w / "head.regression_head", "bbox_reg", len(cell), index)
        with scope(f"decode.{index}", precision="fp32"):
            scores, places, labels = best(logits, own["topk_candidates"])
            boxes = decode(pick(deltas, places), places, cell, level.shape[2:], x.shape[2:])
            found.append((boxes, scores, labels))

    with scope("postprocess", precision="fp32"):
        boxes, scores, labels = (ops.cat(parts, dim=1) for parts in zip(*found, strict=True))
        boxes = ops.clamp(boxes, 0.0, corner(size))
        kept = ops.nms(
            boxes,
            scores,
            own["nms_thresh"] if iou_threshold is None else iou_threshold,
            labels=labels,
            score_threshold=own["score_thresh"] if score_threshold is None else score_threshold,
            max_count=max_count or own["detections_per_img"],
            candidates=3072,
        )
        boxes = boxes * (corner(image.shape[2:]) / corner(size))
        for name, result in kept.outputs(boxes=boxes, scores=scores, labels=labels).items():
            net.output(name, result)
    net.metadata = {"task": "detect", "head": "retinanet", "classes": logits.shape[2]}
    return net


def transform(
    image: Tensor, w: Weights, least: int | None, most: int | None
) -> tuple[Tensor, Shape]:
    """The image normalised, resized and padded, and its size before the padding."""
    own = saved.settings(w, min_size=[800], max_size=1333, size_divisible=32, fixed_size=None)
    own |= saved.settings(w, image_mean=IMAGENET["mean"], image_std=IMAGENET["std"])
    mean, std = (np.reshape(own[name], (-1, 1, 1)) for name in ("image_mean", "image_std"))
    by_short = ratio(least or own["min_size"][-1], minimum(*image.shape[2:]))
    by_long = ratio(most or own["max_size"], maximum(*image.shape[2:]))
    size = tuple(
        maximum(minimum(scaled(n, by_short), scaled(n, by_long)), 1) for n in image.shape[2:]
    )
    size = tuple(own["fixed_size"][::-1]) if own["fixed_size"] else size
    x = ops.interpolate((image - mean) / std, size, mode="bilinear")
    return ops.pad(
        x, [0, -size[1] % own["size_divisible"], 0, -size[0] % own["size_divisible"]]
    ), size


def tower(x: Tensor, w: Weights, last: str, anchors: int, level: int) -> Tensor:
    """A head, which all levels share. Returns a row for each anchor."""
    convs = w / "conv"
    for index in (name for name in convs.children() if len(convs / name)):
        if "weight" in convs / index:  # as in old files
            x = saved.activation(saved.conv(x, convs / index), convs / (int(index) + 1))
        elif "1.weight" in convs / index:
            x = saved.conv_norm_act(x, convs / index, otherwise=32)
        else:
            x = saved.activation(saved.conv(x, convs / index / 0, biased=True), convs / index / 1)
    x = saved.conv(x, w / last, biased=True)
    with scope(f"{w.prefix}.{level}"):
        return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, x.shape[1] // anchors)


def best(logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, anchors and classes of the best pairs. They lie among the best anchors."""
    _, anchors, classes = logits.shape
    places = ops.topk(logits.amax(2), minimum(anchors, count)).indices
    pairs = ops.topk(pick(logits, places).flatten(1), minimum(places.shape[1] * classes, count))
    return pairs.values.sigmoid(), pick(places, pairs.indices // classes), pairs.indices % classes


def decode(deltas: Tensor, places: Tensor, cell: Array, grid: Shape, image: Shape) -> Tensor:
    cells = places // len(cell)
    column, row = cells % grid[1] * (image[1] // grid[1]), cells // grid[1] * (image[0] // grid[0])
    sides = ops.index_select(ops.constant(cell), 0, places % len(cell))
    centre = ops.stack([column, row], dim=2) + deltas[..., :2] * sides
    half = ops.exp(deltas[..., 2:].clamp(max=math.log(1000 / 16))) * sides / 2
    return ops.cat([centre - half, centre + half], dim=2)


def cell_anchors(w: Weights, sizes: Any, ratios: Any, levels: int) -> list[Array]:
    """For each level, the width and height of each of a cell's anchors."""
    own = saved.settings(w / "anchor_generator", sizes=_SIZES, aspect_ratios=[[0.5, 1, 2]] * levels)
    sizes, ratios = sizes or own["sizes"], [ratios] * levels if ratios else own["aspect_ratios"]
    count = len(w["head.regression_head.bbox_reg.weight"]) // 4
    if len(sizes) != levels or len(sizes[0]) * len(ratios[0]) != count:
        raise TrtDslError(
            f"This RetinaNet has {levels} levels with {count} anchors in a cell, which aren't "
            "torchvision's. Give anchor_sizes for each level, and aspect_ratios."
        )
    cells = []
    for sides, shapes in zip(sizes, ratios, strict=False):
        stretch = np.sqrt(np.array(shapes, np.float32))[:, None]
        both = np.stack([1 / stretch * np.float32(sides), stretch * np.float32(sides)], axis=-1)
        cells.append(2 * np.round(both.reshape(-1, 2) / 2))
    return cells


def corner(size: Shape) -> Tensor:
    """(width, height, width, height)"""
    return ops.stack([ops.constant(n, "float32") for n in (size[1], size[0]) * 2])


_TRIAL = {  # small, and with objects to compare even in noise
    "min_size": ("min_size", 80),
    "max_size": ("max_size", 160),
    "score_threshold": ("score_thresh", 0.0),
    "max_count": ("detections_per_img", 30),
}
LAYOUT = Layout(
    "RetinaNet", lambda w: "head.regression_head.bbox_reg.weight" in w, retinanet, trial=_TRIAL
)
