"""Blocks of pixels held in channels, and the transposed convolution as a convolution into them."""

import math
from collections.abc import Sequence

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.convolution import Conv, ConvTranspose


def depth_to_space(x: Tensor, block: Sequence[int], groups: int = 1) -> Tensor:
    """Within each group, the channels run through the places in a block, then the real channels."""
    (batch, channels, *sizes), rank = x.shape, len(block)
    channels //= math.prod(block)
    x = x.reshape(batch * groups, *block, channels // groups, *sizes)
    x = x.permute(0, rank + 1, *(axis for n in range(rank) for axis in (rank + 2 + n, 1 + n)))
    return x.reshape(batch, channels, *(size * n for size, n in zip(sizes, block, strict=True)))


def as_convolution(op: ConvTranspose) -> tuple[Conv, list[int]]:
    """A convolution with a set of outputs for each place in a block of `op.stride`.

    Also returns how much too long each axis is, once the blocks are spread out.
    """
    inputs, outputs, *_ = op.weight.shape
    weight = np.asarray(op.weight).reshape(op.groups, inputs // op.groups, *op.weight.shape[1:])
    margins, excess = [], []
    for axis, (step, padding) in enumerate(zip(op.stride, op.padding, strict=True)):
        tail = op.reach[axis] - 2 * padding + op.output_padding[axis]
        growth = math.ceil(tail / step) - 1
        first = min(-((padding + step - 1) // step), growth)
        last = max((op.reach[axis] - 1 - padding) // step, 0)
        places = np.arange(step)[:, None] + padding + step * np.arange(last, first - 1, -1)
        taps = places[..., None] == op.dilation[axis] * np.arange(op.weight.shape[2 + axis])
        weight = np.tensordot(weight, taps.astype(weight.dtype), ([3], [2]))
        margins.append((last, growth - first))
        excess.append(-tail % step)
    # From (group, input, output, place, tap, place, tap, ...) to a convolution's order.
    weight = weight.transpose(0, *range(3, weight.ndim, 2), 2, 1, *range(4, weight.ndim, 2))
    weight = weight.reshape(-1, *weight.shape[2 + op.spatial :])
    bias = op.bias
    if bias is not None:
        bias = np.tile(bias.reshape(op.groups, outputs), math.prod(op.stride)).ravel()
    ones = (1,) * op.spatial
    return Conv(weight, bias, ones, tuple(margins), ones, op.groups), excess


def by_sub_pixels(op: ConvTranspose, x: Tensor) -> Tensor:
    conv, excess = as_convolution(op)
    y = depth_to_space(apply(conv, x), op.stride, op.groups)
    return y[(..., *(slice(None, -extra or None) for extra in excess))]
