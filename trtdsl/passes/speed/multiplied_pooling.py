"""Adaptive average pooling to a few cells, as a product with a small matrix for each axis."""

import math

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.graph.size import all_fixed
from trtdsl.ops.adaptive_pooling import AdaptiveAvgPool
from trtdsl.passes.handover import channels_first, channels_last
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_FEW, _LARGE = 16, 1024
"""The most cells, and the most pixels, on an axis."""


@rule(Pattern(AdaptiveAvgPool))
def multiplied_pooling(pool: Match[AdaptiveAvgPool]) -> Replacement:
    if not all_fixed((*pool.x.shape[1:], *pool.shape[2:])) or pool.x.dtype != "float32":
        return None
    (channels, *sizes), cells = map(int, pool.x.shape[1:]), list(map(int, pool.shape[2:]))
    if not 1 < max(cells) <= _FEW or max(sizes) > _LARGE or pool.op.window(pool.x.shape):
        return None
    y = channels_last(pool.x)
    for axis, (size, count) in enumerate(zip(sizes, cells, strict=True)):
        rows = y.reshape(-1, size, math.prod(sizes[axis + 1 :]) * channels)
        y = ops.constant(_shares(size, count)) @ rows
    return channels_first(y.reshape(pool.shape[0], *cells, channels))


def _shares(size: int, count: int) -> Array:
    at, places = np.arange(count)[:, None], np.arange(size)
    inside = (at * size // count <= places) & (places * count < (at + 1) * size)
    return np.asarray(inside / inside.sum(1, keepdims=True), np.float32)
