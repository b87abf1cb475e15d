"""Whether a network's results are a module's, when both were computed on the CPU in FP32."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.models.box_masks import pasted

_TOLERANCE = 1e-4
_CHANNEL_TOLERANCE = 1e-3
"""Each channel is judged by itself too, or a detector's boxes would drown out its scores."""


def in_our_form(ys: list[Array], metadata: Mapping[str, Any], shape: Sequence[int]) -> list[Array]:
    """A module's results for an input of this shape. RT-DETR's boxes become corners, in pixels."""
    if metadata.get("architecture") == "R-CNN" and len(ys) > 2 and ys[1].dtype.kind == "i":
        return [ys[0], ys[2], ys[1], *ys[3:]]  # it gives the labels before the scores
    if metadata.get("architecture") != "RT-DETR" or not ys or ys[0].shape[2:] != (6,):
        return ys
    centre, sides, rest = np.split(ys[0], 3, axis=2)
    corners = np.dstack([centre - sides / 2, centre + sides / 2]) * np.tile(shape[:1:-1], 2)
    return [np.dstack([corners, rest]), *ys[1:]]


def difference(
    results: Mapping[str, Array],
    nudged: Mapping[str, Array],
    expected: list[Array],
    head: str | None,
    more: bool,
) -> str | None:
    """What differs, if anything. With `more`, only the leading results are compared.

    `nudged` are the results for an input within rounding of theirs. Some models magnify that.
    """
    has_masks = "box_masks" in results
    if head == "retinanet" and [x.ndim for x in expected] == [2, 1, 1, *[4] * has_masks]:
        count, names = results["count"][0], ("boxes", "scores", "labels")
        ours, theirs = [results[name][0, :count] for name in names], expected[:3]
        if has_masks:
            pairs = zip(results["box_masks"][0], ours[0], strict=False)
            ours.append(np.array([_moments(pasted(*x, expected[3].shape[2:])) for x in pairs]))
            theirs.append(np.array([_moments(mask) for (mask,) in expected[3]]))
        return _of_objects(np.column_stack(ours), np.column_stack(theirs))
    if not expected or (len(expected) != len(results) and not more):
        return f"it returns {len(expected)} tensors, not {len(results)}"
    for (name, a), b in zip(results.items(), expected, strict=False):
        if a.shape != b.shape:
            return f"{name!r} has the shape {b.shape}, not {a.shape}"
        if head == "end2end" and name == "predictions":
            problem = _of_objects(a[0], b[0])
        else:
            channels = -1 if head == "anchors" and a.ndim == 3 else 1
            problem = _of_arrays(name, a, nudged[name], b, channels)
        if problem:
            return problem
    return None


def _moments(mask: Array) -> list[float]:
    """They differ if its values do, or their places."""
    rows, columns = np.indices(mask.shape)
    return [float((mask * weights).sum()) for weights in (mask, rows, columns)]


def _of_arrays(name: str, a: Array, nudged: Array, b: Array, channels: int) -> str | None:
    for kept, least in [(None, _TOLERANCE), (channels, _CHANNEL_TOLERANCE)][: 1 + (a.ndim > 2)]:
        axes = tuple(axis for axis in range(a.ndim) if kept is None or axis != kept % a.ndim)
        tolerance = np.clip(10 * _error(nudged, a, axes), least, 100 * least)
        if not (error := _error(a, b, axes)) <= tolerance:
            return f"{name!r} has a relative error of {error:.2g}"
    return None


def _error(a: Array, b: Array, axes: tuple[int, ...]) -> float:
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, a - b)
        sizes = np.square(np.where(np.isfinite(b), b, 0)).sum(axes)
        return float(np.sqrt(np.square(gaps).sum(axes) / (sizes + 1e-20)).max())


def _of_objects(a: Array, b: Array) -> str | None:
    """Rows of a box, a score and the rest. Ties may come in any order, or either be the last in."""
    if a.shape != b.shape:
        return f"it finds {len(b)} objects, not {len(a)}"
    if not np.allclose(np.sort(a[:, 4]), np.sort(b[:, 4]), _CHANNEL_TOLERANCE, 1e-12):
        return "the objects have other scores"
    clear = b[b[:, 4] > b[:, 4].min(initial=1) * (1 + _TOLERANCE)]
    slack = _CHANNEL_TOLERANCE * np.abs(b).max(0, initial=0)
    slack[5:6] = 0  # the class
    is_matched = [(np.abs(a - row) <= slack).all(1).any() for row in clear]
    return "it finds other objects" if sum(is_matched) < 0.9 * len(clear) else None
