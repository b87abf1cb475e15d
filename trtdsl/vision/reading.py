"""From the arrays that a network for frames returns to a typed result."""

from collections.abc import Container, Mapping
from typing import Any, TypeAlias

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import warn
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import (
    Classification,
    Detection,
    Detections,
    Picture,
    Segmentation,
    name_of,
)

Result: TypeAlias = Segmentation | Classification | Detections | Picture


def read_result(
    arrays: Mapping[str, Array], image: Array, recipe: Recipe, labels: Container[int] | None = None
) -> Result:
    """`arrays` are those of this one image. With `labels`, other objects are left out."""
    if recipe.task == "semantic":
        return Segmentation(image, arrays["mask"], recipe.names)
    if recipe.task == "image":
        pixels = arrays["pixels"]
        return Picture(image, pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if recipe.task == "classify":
        return Classification(image, arrays["scores"], recipe.names)
    if not (complete := bool(arrays.get("complete", True))):
        warn(
            "More boxes passed the score threshold than take part in NMS, so the weakest objects "
            "may be missing. Raise score_threshold or candidates."
        )
    found = arrays["labels"][: int(arrays["count"])].tolist()
    rows = [row for row, label in enumerate(found) if labels is None or label in labels]
    return Detections(
        image, tuple(_detection(arrays, row, image, recipe) for row in rows), complete
    )


def _detection(arrays: Mapping[str, Array], row: int, image: Array, recipe: Recipe) -> Detection:
    label, box = int(arrays["labels"][row]), arrays["boxes"][row].tolist()
    more: dict[str, Any] = {}
    if "angles" in arrays:
        x, y, width, height = box
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        more["angle"] = float(arrays["angles"][row])
    if "keypoints" in arrays:
        more["keypoints"] = arrays["keypoints"][row]
    if "prototypes" in arrays and recipe.size:
        logits = np.tensordot(arrays["mask_weights"][row], arrays["prototypes"], 1)
        letterbox = recipe.letterbox(image.shape)
        more["mask"] = _instance_mask(logits, box, letterbox)
    return Detection(
        label, name_of(label, recipe.names), float(arrays["scores"][row]), tuple(box), **more
    )


def _instance_mask(logits: Array, box: list[float], letterbox: Letterbox) -> Array:
    """The logits, which cover the canvas, sampled bilinearly at the pixels inside the box."""
    mask = np.zeros([int(size) for size in letterbox.frame], bool)
    edges = np.ceil(np.clip(box, 0, mask.shape[::-1] * 2)).astype(int)
    spans = [np.arange(*edges[1 - axis :: 2]) for axis in (0, 1)]
    for axis, pixels in enumerate(spans):
        on_canvas = (pixels + 0.5) * int(letterbox.inner(axis)) / mask.shape[axis]
        cells = logits.shape[0]
        at = (on_canvas + int(letterbox.margin(axis))) * cells / letterbox.canvas[axis] - 0.5
        shares = np.maximum(1 - abs(at.clip(0, cells - 1)[:, None] - np.arange(cells)), 0)
        logits = (shares.astype(np.float32) @ logits).T
    mask[np.ix_(*spans)] = logits > 0
    return mask
