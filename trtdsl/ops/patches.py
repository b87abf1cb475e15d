"""Cutting an image into windows and adding them up again, and the convolutions that follow."""

from __future__ import annotations

from collections.abc import Sequence

from trtdsl.graph.apply import check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Shape, Size, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import (
    Ints,
    Sizes,
    axis,
    check_ints,
    check_sizes,
    pad_order,
    per_axis,
    plain,
)
from trtdsl.ops.constants import arange
from trtdsl.ops.indexing import index_select
from trtdsl.ops.padding import pad

Margins = Sequence[tuple[int, int]]


def columns(
    x: Tensor, kernel: Shape, stride: Sequence[int], margins: Margins, dilation: Sequence[int]
) -> Tensor:
    """From (n, c, *sizes) to (n, c * taps, *windows).

    It goes axis by axis, as TensorRT 8 can't permute the eight dimensions that a volume would have.
    """
    sides = pad_order(margins)
    x = pad(x, sides) if any(sides) else x
    for dim, (taps, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
        count = (x.shape[dim] - (taps - 1) * gap - 1) // step + 1
        x = index_select(x, dim, arange(taps)[:, None] * gap + arange(count) * step)
        x = x.permute(0, 1, dim, *range(2, dim), *range(dim + 1, x.ndim)).flatten(1, 2)
    return x


def summed(x: Tensor, sizes: Shape, kernel: Shape, *geometry: Sequence[int]) -> Tensor:
    """The reverse of `columns`, with overlaps added. Each place gathers from the windows on it.

    `geometry` is the stride, padding and dilation.
    """
    axes = enumerate(zip(sizes, kernel, *geometry, strict=True), 2)
    for dim, (size, taps, step, margin, gap) in reversed(list(axes)):
        count = x.shape[dim]
        x = x.reshape(x.shape[0], x.shape[1] // taps, taps, *x.shape[2:])
        x = x.permute(0, 1, *range(3, dim + 1), 2, *range(dim + 1, x.ndim))
        places = arange(size)[:, None] + margin
        windows = places // step - arange((taps - 1) * gap // step + 1)
        offsets = places - windows * step
        tap, window = e.minimum(offsets // gap, taps - 1), e.clamp(windows, 0, count - 1)
        counts = e.eq(tap * gap, offsets) & e.eq(window, windows)
        parts = index_select(x.flatten(dim, dim + 1), dim, tap * count + window)
        counts = counts.reshape(counts.shape + (1,) * (x.ndim - dim - 2))
        x = e.where(counts, parts, 0).sum(dim + 1).to(x.dtype)
    return x


def _window(*parts: Ints) -> list[tuple[int, ...]]:
    roles = {"kernel_size": 1, "dilation": 1, "padding": 0, "stride": 1}
    for (role, least), part in zip(roles.items(), parts, strict=True):
        check_ints(role, per_axis(part, 2), 2, least)
    return [per_axis(part, 2) for part in parts]


@operator
def unfold(
    x: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """`torch.nn.functional.unfold`. The method `x.unfold` is PyTorch's of that name."""
    check_tensors(x)
    if x.ndim == 3:
        return unfold(x[None], kernel_size, dilation, padding, stride)[0]
    require(x.ndim == 4, "The input must have 3 or 4 dimensions.")
    kernel, gaps, margins, steps = _window(kernel_size, dilation, padding, stride)
    return columns(x, kernel, steps, [(m, m) for m in margins], gaps).flatten(2)


@operator
def fold(
    x: Tensor,
    output_size: Sizes,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    check_tensors(x)
    if x.ndim == 2:
        return fold(x[None], output_size, kernel_size, dilation, padding, stride)[0]
    check_sizes("output_size", sizes := per_axis(output_size, 2))
    require((x.ndim, len(sizes)) == (3, 2), "It takes 2 or 3 dimensions, and gives two sizes.")
    kernel, gaps, margins, steps = window = _window(kernel_size, dilation, padding, stride)
    axes = zip(sizes, *window, strict=True)
    counts = [(size + 2 * m - (k - 1) * gap - 1) // step + 1 for size, k, gap, m, step in axes]
    x = x.reshape(x.shape[0], x.shape[1], *counts)
    return summed(x, sizes, kernel, steps, margins, gaps)


@operator
def windows(x: Tensor, dimension: int, size: Size, step: int) -> Tensor:
    """`x.unfold`: the windows along one axis, with their elements on a new last one."""
    check_tensors(x)
    check_ints("step", (plain(step),), 1, 1)
    dim = axis(dimension, x.ndim)
    count = (x.shape[dim] - size) // step + 1
    y = index_select(x, dim, arange(count)[:, None] * step + arange(size))
    return y.permute(*range(dim + 1), *range(dim + 2, y.ndim), dim + 1)


def convolved(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    margins: Margins,
    gaps: Sequence[int],
    groups: Size,
) -> Tensor:
    """A convolution whose weight is computed, as a matrix product."""
    outputs, width, *kernel = weight.shape
    patches = columns(x, tuple(kernel), stride, margins, gaps)
    sizes, depth = patches.shape[2:], width * product(kernel)
    patches = patches.reshape(x.shape[0], groups, depth, product(sizes))
    y = weight.reshape(groups, outputs // groups, depth) @ patches
    return y.reshape(x.shape[0], outputs, *sizes)


def deconvolved(
    x: Tensor, weight: Tensor, geometry: Sequence[Sequence[int]], groups: Size
) -> Tensor:
    """The same, transposed. `geometry` is the stride, padding, dilation and output padding."""
    inputs, width, *kernel = weight.shape
    rows = x.reshape(x.shape[0], groups, inputs // groups, product(x.shape[2:]))
    patches = weight.reshape(groups, inputs // groups, -1).transpose(1, 2) @ rows
    sizes = tuple(
        (size - 1) * step - 2 * margin + (taps - 1) * gap + extra + 1
        for size, taps, step, margin, gap, extra in zip(x.shape[2:], kernel, *geometry, strict=True)
    )
    patches = patches.reshape(x.shape[0], groups * width * product(kernel), *x.shape[2:])
    return summed(patches, sizes, tuple(kernel), *geometry[:3])
