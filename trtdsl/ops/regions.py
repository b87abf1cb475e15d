"""RoIAlign (He et al., 2017), from gathers or matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.graph.apply import check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size, bounds
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import Ints, check_ints, check_number, per_axis, plain
from trtdsl.ops.constants import arange, constant
from trtdsl.ops.indexing import index_select
from trtdsl.ops.joining import cat, stack
from trtdsl.ops.padding import pad
from trtdsl.ops.promotion import Operand, promote

_NEAR = 6
"""Adaptive samples are over half a pixel apart, so this many cover all that touch one pixel."""


@operator
def roi_align(
    x: Tensor,
    boxes: Operand | Sequence[Operand],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """`torchvision.ops.roi_align`. `boxes` is (k, 5), or a list with a (k, 4) for each image."""
    check_tensors(x)
    check_ints("output_size", bins := per_axis(output_size, 2), 2, 1)
    check_number("spatial_scale", plain(spatial_scale))
    with scope(precision="fp32"):
        if isinstance(boxes, list | tuple):
            boxes = cat([pad(promote(part)[0], (1, 0), value=n) for n, part in enumerate(boxes)])
        (rois,) = promote(boxes, least="float32")
        problem = "x must have 4 dimensions, and boxes the shape (k, 5)."
        require((x.ndim, rois.ndim) == (4, 2) and bounds(rois.shape[1])[1] >= 5, problem)
        rois = rois if rois.shape[1] == 5 else rois.expand(-1, 5)
        image = e.clamp(rois[:, 0].to("int32"), 0, x.shape[0] - 1)
        spans = _spans_of(rois[:, 1:].to("float32") * spatial_scale, aligned)
    if sampling_ratio <= 0:
        return _adaptive(x, image, spans, bins)
    first = image * (x.shape[2] * x.shape[3])
    return _sampled(_pixels_of(x).flatten(0, 1), first, x.shape[2:], spans, bins, sampling_ratio)


def pyramid_roi_align(
    maps: Sequence[Tensor],
    strides: Sequence[int],
    boxes: Tensor,
    bins: Sequence[int],
    ratio: int,
    cells: float,
) -> Tensor:
    """(n * k, c, *bins) for (n, k, 4) boxes, as torchvision's `MultiScaleRoIAlign` gives.

    A box is read from the coarsest map on which its side is at least `cells`. The maps lie end to
    end, so no box is sampled twice.
    """
    counts = [x.shape[2] * x.shape[3] for x in maps]
    with scope(precision="fp32"):
        corners = boxes.flatten(0, 1)
        width, height = (corners[:, at + 2] - corners[:, at] for at in (0, 1))
        steps = 2.0 ** np.arange(min(math.log2(strides[-1] // strides[0]) + 1, len(maps)))
        least = np.r_[-1, cells * strides[0] * steps[1:] * 2**-1e-6]
        level = (e.sqrt(e.maximum(width * height, 0.0))[:, None] >= least).sum(1) - 1

        def own(values: Sequence[Size]) -> Tensor:
            return index_select(stack([constant(n) for n in values]), 0, level)

        first = arange(corners.shape[0]) // boxes.shape[1] * sum(counts)
        first = first + own([sum(counts[:index]) for index in range(len(maps))])
        sizes = [own([x.shape[dim] for x in maps])[:, None] for dim in (2, 3)]
        spans = _spans_of(corners / own(strides)[:, None], aligned=False)
    pixels = cat([_pixels_of(x) for x in maps], 1).flatten(0, 1)
    return _sampled(pixels, first, sizes, spans, bins, ratio)


def _pixels_of(x: Tensor) -> Tensor:
    """(n, h * w, c)"""
    return x.flatten(2).transpose(1, 2)


def _spans_of(corners: Tensor, aligned: bool) -> list[tuple[Tensor, Tensor]]:
    """The start and the length of (k, 4) boxes, down and then across. Each is (k, 1)."""
    pairs = [(corners[:, at : at + 1], corners[:, at + 2 : at + 3]) for at in (1, 0)]
    return [(a - 0.5, b - a) if aligned else (a, e.maximum(b - a, 1.0)) for a, b in pairs]


def _sampled(
    pixels: Tensor,
    first: Tensor,
    sizes: Sequence[Any],
    spans: Sequence[tuple[Tensor, Tensor]],
    bins: Sequence[int],
    ratio: int,
) -> Tensor:
    """(k, c, *bins), from rows of pixels. Each box has its map's `first` row, and its `sizes`.

    A size is the same for all boxes, or else (k, 1).
    """
    taps = []
    with scope(precision="fp32"):
        for (start, length), size, count in zip(spans, sizes, bins, strict=True):
            places = start + (arange(count * ratio) + 0.5) * (length / (count * ratio))
            share = e.where((places < -1) | (places > size), 0.0, 1 / ratio)
            places = e.clamp(e.where(places > 0, places, 0.0), max=size - 1)
            low, part = e.floor(places).to("int32"), places - e.floor(places)
            taps.append([(low, share * (1 - part)), (e.minimum(low + 1, size - 1), share * part)])
    total = None
    for (row, down), (column, across) in itertools.product(*taps):
        places = (first[:, None] + row * sizes[1])[:, :, None] + column[:, None]
        weights = (down[:, :, None] * across[:, None])[..., None].to(pixels.dtype)
        term = index_select(pixels, 0, places) * weights
        total = term if total is None else total + term
    assert total is not None
    total = total.reshape(first.shape[0], bins[0], ratio, bins[1], ratio, pixels.shape[1])
    return total.sum((2, 4)).permute(0, 3, 1, 2)


def _adaptive(
    x: Tensor, image: Tensor, spans: Sequence[tuple[Tensor, Tensor]], bins: Sequence[int]
) -> Tensor:
    """The number of samples depends on the box, so each bin weighs all rows, then all columns."""
    (batch, channels, height, width), count = x.shape, image.shape[0]
    with scope(precision="fp32"):
        down, across = map(_shares, spans, x.shape[2:], bins)
        is_own = e.eq(image[:, None], arange(batch))[:, None, :, None]
        down = e.where(is_own, down[:, :, None], 0.0).reshape(count * bins[0], batch * height)
    rows = down.to(x.dtype) @ x.transpose(1, 2).reshape(batch * height, channels * width)
    y = rows.reshape(count, bins[0] * channels, width) @ across.to(x.dtype).transpose(1, 2)
    return y.reshape(count, bins[0], channels, bins[1]).transpose(1, 2)


def _shares(span: tuple[Tensor, Tensor], size: Size, bins: int) -> Tensor:
    """(k, bins, size): what each pixel adds to each bin."""
    start, length = (part[..., None, None] for part in span)
    samples = e.ceil(length / bins)
    step = e.where(samples > 0, length / bins / e.maximum(samples, 1.0), 1.0)
    first = start + arange(bins)[:, None, None] * (length / bins) + step / 2
    pixel = arange(size)[:, None]
    nearest = e.floor((pixel - 1 - first) / step)
    sample = e.maximum(e.where(samples > 1, nearest, 0.0), 0.0) + arange(_NEAR)
    places = first + sample * step
    counts = (sample < samples) & (places >= -1) & (places <= size)
    shares = e.maximum(1 - abs(e.clamp(places, 0, size - 1) - pixel), 0.0)
    return e.where(counts, shares / samples, 0.0).sum(3)
