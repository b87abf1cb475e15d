"""What torchvision's detectors share: the transform, the anchors, and the postprocessing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.smp import IMAGENET
from trtdsl.network import Network
from trtdsl.ops.joining import vector
from trtdsl.sizes import maximum, minimum, ratio, scaled
from trtdsl.weights import Weights

TRIAL = {"score_threshold": ("score_thresh", 0.0), "max_count": ("detections_per_img", 30)}
"""For the check against `forward`: there are objects to compare even in noise."""
SMALL = {"min_size": ("transform.min_size", 80), "max_size": ("transform.max_size", 160)}


class Limits(NamedTuple):
    """Which boxes become objects. The names are those of torchvision's attributes."""

    score_thresh: float
    nms_thresh: float
    detections_per_img: int
    topk_candidates: int

    def chosen(self, w: Weights, *options: float | None) -> "Limits":
        """Under the saved model's values, and the user's of the first three."""
        own: list[Any] = list(saved.settings(w, **self._asdict()).values())
        for index, name in enumerate(("score_threshold", "iou_threshold", "max_count")):
            own[index] = reading.assumed(w, name, options[index], own[index])
        return Limits(*own)


def transform(
    image: Tensor, w: Weights, least: int | None = None, most: int | None = None, **defaults: Any
) -> tuple[Tensor, Shape]:
    """The image normalised, resized and padded, and its size before the padding."""
    usual = {"min_size": [800], "max_size": 1333, "size_divisible": 32, "fixed_size": None}
    usual |= {"image_mean": IMAGENET["mean"], "image_std": IMAGENET["std"]}
    own = saved.settings(w, **usual | defaults)
    mean, std = (np.reshape(own[name], (-1, 1, 1)) for name in ("image_mean", "image_std"))
    least, most = least or own["min_size"][-1], most or own["max_size"]
    sides = image.shape[2:]
    by_short, by_long = ratio(least, minimum(*sides)), ratio(most, maximum(*sides))
    fitted = (minimum(scaled(n, by_short), scaled(n, by_long)) for n in sides)
    # No side passes `most`. Classic TensorRT plans its memory by bounds, and needs to be told so.
    # `minimum(n, most)` is n + most - max(n, most), which wouldn't show it that bound.
    size = tuple(maximum(most - maximum(most - n, 0), 1) for n in fitted)
    size = tuple(own["fixed_size"][::-1]) if own["fixed_size"] else size
    x = ops.interpolate((image - mean) / std, size, mode="bilinear")
    return ops.pad(
        x, [0, -size[1] % own["size_divisible"], 0, -size[0] % own["size_divisible"]]
    ), size


def by_anchor(x: Tensor, anchors: int) -> Tensor:
    """A head's map, as a row for each anchor of each cell."""
    return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, x.shape[1] // anchors)


def cell_anchors(sizes: Any, ratios: Any, levels: int, count: int) -> list[Array]:
    """For each level, the width and height of each of a cell's `count` anchors."""
    if len(sizes) != levels or len(sizes[0]) * len(ratios[0]) != count:
        raise TrtDslError(
            f"This detector has {levels} levels with {count} anchors in a cell, which aren't "
            "torchvision's. Give anchor_sizes for each level, and aspect_ratios."
        )
    cells = []
    for sides, shapes in zip(sizes, ratios, strict=False):
        stretch = np.sqrt(np.array(shapes, np.float32))[:, None]
        both = np.stack([1 / stretch * np.float32(sides), stretch * np.float32(sides)], axis=-1)
        cells.append(2 * np.round(both.reshape(-1, 2) / 2))
    return cells


def anchors_at(places: Tensor, cell: Array, grid: Shape, image: Shape) -> tuple[Tensor, Tensor]:
    """The centres and the sizes of those of a level's anchors."""
    cells = places // len(cell)
    column, row = cells % grid[1] * (image[1] // grid[1]), cells // grid[1] * (image[0] // grid[0])
    sides = ops.index_select(ops.constant(cell), 0, places % len(cell))
    return ops.stack([column, row], dim=2), sides


def decode(deltas: Tensor, centres: Tensor | Array, sides: Tensor | Array) -> Tensor:
    """The corners of anchors that are moved and stretched."""
    centres = deltas[..., :2] * sides + centres
    half = ops.exp(deltas[..., 2:].clamp(max=math.log(1000 / 16))) * sides / 2
    return ops.cat([centres - half, centres + half], dim=2)


def add_objects(net: Network, found: Sequence[Tensor], size: Shape, limits: Limits) -> Tensor:
    """The outputs, from boxes in an image of this size, with their scores and labels.

    It returns the boxes that are kept, still in that image.
    """
    boxes, scores, labels = found
    with scope("postprocess", precision="fp32"):
        boxes = ops.clamp(boxes, 0.0, corner(size))
        kept = ops.nms(
            boxes,
            scores,
            limits.nms_thresh,
            labels=labels,
            score_threshold=limits.score_thresh,
            max_count=limits.detections_per_img,
            candidates=3072,
        )
        results = kept.outputs(boxes=boxes, scores=scores, labels=labels)
        resized = results["boxes"] * (corner(net.inputs["image"].shape[2:]) / corner(size))
        for name, result in (results | {"boxes": resized}).items():
            net.output(name, result)
    return results["boxes"]


def corner(size: Shape) -> Tensor:
    """(width, height, width, height)"""
    return vector(size[1], size[0], size[1], size[0])
