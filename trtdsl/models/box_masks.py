"""Mask R-CNN's small masks, stretched over their boxes as torchvision does it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array


def pasted(mask: Array, box: Array, size: Sequence[int], threshold: float | None = None) -> Array:
    """The chances for each pixel of an image of this size, or whether they pass `threshold`.

    The mask gets a border of zeros, and its box grows by as much and is cut to whole pixels.
    """
    box = np.nan_to_num(box.astype(np.float32))
    half = (box[2:] - box[:2]) / 2 * np.float32((len(mask) + 2) / len(mask))
    first, last = (((box[2:] + box[:2]) / 2 + way * half).astype(int)[::-1] for way in (-1, 1))
    (rows, down), (columns, across) = map(_shares, first, last, size, mask.shape)
    window = down @ mask @ across.T
    whole = np.zeros(size, np.float32 if threshold is None else bool)
    whole[rows, columns] = window if threshold is None else window > threshold
    return whole


def _shares(first: Any, last: Any, size: int, cells: int) -> tuple[slice, Array]:
    """The pixels inside the image, and what each cell adds to each."""
    start = max(first, 0)
    pixels = np.arange(start, min(last + 1, size))
    at = ((pixels - first + 0.5) * (cells + 2) / max(last - first + 1, 1) - 1.5)[:, None]
    shares = np.maximum(1 - np.abs(at - np.arange(cells)), 0)
    return slice(start, start + len(pixels)), shares.astype(np.float32)
