"""How far one result is from another."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.compile.difference import difference


@dataclass(frozen=True)
class Figures:
    """Of one output, against the baseline's."""

    max_absolute: float
    relative: float
    """The relative L2 error, or for whole numbers the share that differ."""
    cosine: float
    nans: int
    infs: int
    mask_agreement: float | None = None
    mask_iou: float | None = None
    """The mean over the classes that occur."""
    shift: str | None = None


def figures(
    result: Array, expected: Array, metadata: Mapping[str, Any], is_channels_last: bool = False
) -> Figures:
    if is_channels_last and result.ndim == expected.ndim:
        result, expected = np.moveaxis(result, -1, 1), np.moveaxis(expected, -1, 1)
    a, b = result.astype(np.float64), expected.astype(np.float64)
    counts = int(np.isnan(a).sum()), int(np.isinf(a).sum())
    if a.shape != b.shape:
        return Figures(
            math.inf, math.inf, 0.0, *counts, shift=f"the shape is {a.shape}, not {b.shape}"
        )
    with np.errstate(all="ignore"):
        largest = float(np.abs(np.where(a == b, 0, a - b)).max())
        lengths = np.linalg.norm(a) * np.linalg.norm(b)
        cosine = float(np.vdot(a, b) / lengths) if lengths else float(np.array_equal(a, b))
    agreement = iou = None
    if metadata.get("task", "semantic") == "semantic" and a.ndim >= (
        3 if result.dtype.kind in "biu" else 4
    ):
        ours, theirs = (labels(x, metadata.get("threshold", 0.0)) for x in (result, expected))
        agreement = float(np.mean(ours == theirs))
        classes = np.union1d(ours, theirs)
        iou = float(
            np.mean(
                [
                    ((ours == n) & (theirs == n)).sum() / ((ours == n) | (theirs == n)).sum()
                    for n in classes
                ]
            )
        )
    relative = difference(result, expected)
    shift = describe_shift(a, b) if 1e-3 < relative < math.inf else None
    return Figures(largest, relative, cosine, *counts, agreement, iou, shift)


def labels(x: Array, threshold: float) -> Array:
    if x.dtype.kind in "biu":
        return x
    return np.asarray(x[:, 0] > threshold if x.shape[1] == 1 else x.argmax(1))


def describe_shift(result: Array, expected: Array) -> str | None:
    """In words, if a small shift or stretch of the expected image explains much of the error."""
    if result.ndim < 4 or min(result.shape[-2:]) < 4:
        return None
    a, b = (x.reshape(-1, *x.shape[-2:])[:32].astype(np.float64) for x in (result, expected))
    slopes = np.gradient((a + b) / 2, axis=(1, 2))
    ramps = np.linspace(-1, 1, a.shape[1])[:, None], np.linspace(-1, 1, a.shape[2])
    terms = np.stack(
        [
            t.ravel()
            for slope, ramp in zip(slopes, ramps, strict=True)
            for t in (slope, slope * ramp)
        ],
        1,
    )
    change = (b - a).ravel()
    fit = np.linalg.lstsq(terms, change, rcond=None)[0]
    moved, stretched = np.abs(fit.reshape(2, 2)).max(0)
    explained = 1 - np.square(change - terms @ fit).sum() / max(np.square(change).sum(), 1e-30)
    if explained < 0.3 or max(moved, stretched) < 0.1:
        return None
    where = " at the edges" if stretched > moved else ""
    return f"shifted by about {_in_words(max(moved, stretched))}{where}"


def _in_words(pixels: float) -> str:
    if pixels > 1.5:
        return f"{pixels:.0f} pixels or more"
    return (
        "a quarter of a pixel" if pixels < 0.35 else "half a pixel" if pixels < 0.8 else "a pixel"
    )
