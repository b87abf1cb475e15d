"""An object as other tools keep it: a line of YOLO's text, or an entry of COCO's JSON."""

from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.optional import is_installed, pip_install

_VISIBLE = 2


def yolo_line(item: Any, width: int, height: int) -> str:
    """A mask is a polygon, and a rotated box its corners. Keypoints follow the box."""
    size, corners = np.array([width, height]), item.corners
    if item.mask is not None and item.mask.any():
        values = (_outline(item.mask) / size).ravel().tolist()
    elif item.mask is not None or item.angle is not None:
        values = (corners / size).clip(0, 1).ravel().tolist()
    else:
        corners = (corners / size).clip(0, 1)
        values = [*corners.mean(0), *np.ptp(corners, 0)]
    if item.keypoints is not None:
        points = np.c_[item.keypoints[:, :2] / size, _visibility(item.keypoints)]
        values += points[:, : item.keypoints.shape[1]].ravel().tolist()
    return " ".join([str(item.label), *(f"{round(value, 6):.6g}" for value in values)])


def coco_entry(item: Any, image_id: int) -> dict[str, Any]:
    """A rotated box has the upright box round it, and its corners as the segmentation."""
    corners, (left, top, right, bottom) = item.corners, item.box
    entry = {
        "image_id": image_id,
        "category_id": item.label,
        "bbox": np.r_[corners.min(0), np.ptp(corners, 0)].round(3).tolist(),
        "area": round((right - left) * (bottom - top), 3),
        "iscrowd": 0,
        "score": round(item.score, 5),
    }
    if item.mask is not None:
        entry |= {"segmentation": run_lengths(item.mask), "area": int(item.mask.sum())}
    elif item.angle is not None:
        entry["segmentation"] = [corners.ravel().round(3).tolist()]
    if item.keypoints is not None:
        points = np.c_[item.keypoints[:, :2].astype(float).round(3), _visibility(item.keypoints)]
        entry |= {
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int((points[:, 2] > 0).sum()),
        }
    return entry


def run_lengths(mask: Array) -> dict[str, Any]:
    """COCO's: by column, from a run of background."""
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": list(mask.shape), "counts": np.diff([0, *edges, mask.size]).tolist()}


def _visibility(keypoints: Array) -> Array:
    return np.asarray(_VISIBLE * (keypoints[:, 2:] > 0.5).all(1))


def _outline(mask: Array) -> Array:
    """The corners of the longest outline, as one polygon can hold no holes or second parts."""
    if not is_installed("contourpy"):
        raise TrtDslError(f"Masks as YOLO's polygons need contourpy: {pip_install('contourpy')}")
    from contourpy import contour_generator

    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    part = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    lines: Any = contour_generator(z=part.astype(float), line_type="Separate").lines(0.5)
    points = max(lines, key=len)[:-1]
    steps = points - np.roll(points, 1, 0)
    turns = (steps != np.roll(steps, -1, 0)).any(1)
    return np.asarray(points[turns] + [columns[0] - 0.5, rows[0] - 0.5])
