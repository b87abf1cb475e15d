"""The packed layout, in which each block of pixels is one pixel with more channels.

Tensor cores want many channels. A convolution between two such layouts only rearranges weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.graph.apply import apply
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, Size, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.convolution import Conv
from trtdsl.ops.joining import Cat
from trtdsl.optional import torch
from trtdsl.passes.precisions import LayoutChange
from trtdsl.passes.sub_pixels import depth_to_space

NARROW = 16
"""With this many channels or fewer, four times the arithmetic costs less than the plain layout."""


@dataclass(frozen=True, eq=False)
class Unpack(LayoutChange, tag="unpack"):
    """From blocks of 2×2 to pixels. It stays one layer until the rewrites are done with it."""

    def infer(self, x: Spec) -> Spec:
        batch, channels, height, width = x.shape
        return Spec((batch, channels // 4, 2 * height, 2 * width), x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        return depth_to_space(x, (2, 2))

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return torch.pixel_shuffle(torch.unflatten(x, 1, (4, -1)).transpose(1, 2).flatten(1, 2), 2)


def unpack(x: Tensor) -> Tensor:
    return apply(Unpack(), x)


def packed_form(x: Tensor) -> Tensor | None:
    node = node_of(x)
    return node.inputs[0] if isinstance(node.op, Unpack) else None


def pack(x: Tensor, block: int) -> Tensor:
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    return x.permute(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // block, width // block)


def is_plain_conv(op: Op) -> TypeGuard[Conv]:
    """Two-dimensional, ungrouped, and with the same stride both ways."""
    return isinstance(op, Conv) and op.spatial == 2 and op.groups == 1 and len(set(op.stride)) == 1


def divides(block: int, shape: Shape) -> bool:
    return all(size % block == 0 for size in shape[2:])


def count_pixels(shape: Shape) -> Size:
    return product((shape[0], *shape[2:]))


def widened(array: Array, axis: int, size: int) -> Array:
    """With zeros added at the end of an axis, up to that size."""
    margins = [(0, size - old if dim == axis else 0) for dim, old in enumerate(array.shape)]
    return array if array.shape[axis] == size else np.pad(array, margins)


def pieces(op: Conv, x: Tensor) -> list[tuple[Conv, Tensor]]:
    """If `x` is a concat of channels, a convolution for each part. The first has the bias."""
    node = node_of(x)
    is_joined = isinstance(node.op, Cat) and node.op.dim % 4 == 1
    # Sizes that are equal only at run time have no fixed margin between them.
    fit = all(
        isinstance(p.shape[1], int) and p.shape[2:] == x.shape[2:] for p in node.inputs if is_joined
    )
    parts = node.inputs if is_joined and fit else [x]
    weights = np.split(op.weight, np.cumsum([part.shape[1] for part in parts])[:-1], axis=1)
    return [
        (op.with_arguments(weight=np.asarray(weight), bias=None if index else op.bias), part)
        for index, (weight, part) in enumerate(zip(weights, parts, strict=True))
    ]


def convolve_blocks(
    op: Conv,
    x: Tensor,
    blocks: tuple[int, int],
    shape: Shape,
    *,
    repeated: bool = False,
    lead: int = 0,
) -> Tensor:
    """`op` on an input packed in blocks of `blocks[0]`, with its result of `shape` in `blocks[1]`.

    If `repeated`, each block of the input is one pixel repeated, and `x` has it once. With `lead`,
    the result's blocks start that many pixels early, and there is one more of them on each axis.
    """
    (inner, outer), weight = blocks, np.asarray(op.weight, np.float32)
    stride, margins = op.stride[0] * outer // inner, []
    for axis, (before, _) in enumerate(op.margins):
        reads = np.add.outer(
            op.stride[0] * (np.arange(outer) - lead) - before,
            op.dilation[axis] * np.arange(op.weight.shape[2 + axis]),
        )
        count = shape[2 + axis] // outer + min(lead, 1)
        overhang = int((count - 1) * stride + 1 - x.shape[2 + axis])
        first, last = min(reads.min() // inner, 0), max(reads.max() // inner, 1 - overhang - stride)
        places = np.add.outer(np.arange(inner), inner * np.arange(first, last + 1))
        taps = (reads[:, :, None, None] == places).astype(np.float32)
        weight = np.tensordot(weight, taps.sum(2, keepdims=True) if repeated else taps, ([2], [1]))
        margins.append((int(-first), int(max(overhang + last, 0))))
    # From (output, input, then for each axis: output place, input place, tap).
    weight = weight.transpose(2, 5, 0, 3, 6, 1, 4, 7)
    weight = weight.reshape(outer * outer * len(op.weight), -1, *weight.shape[-2:])
    bias = None if op.bias is None else np.tile(op.bias, outer * outer)
    return ops.conv2d(x, widened(weight, 1, int(x.shape[1])), bias, stride, margins)


def keeps_pace(op: Conv, x: Tensor, shape: Shape) -> bool:
    """Whether input and output differ by the stride and a fixed margin, whatever their sizes."""
    pairs = zip(x.shape[2:], shape[2:], strict=True)
    return all(isinstance(old - op.stride[0] * new, int) for old, new in pairs)
