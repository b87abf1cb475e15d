"""Instance and group norm as sums over chunks, and then a scale and a shift.

The sums are of the distance from the central pixel, so a large mean cancels nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from trtdsl import ops
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.normalisation import GroupNorm, Norm


@dataclass(frozen=True)
class Sums:
    """The plain forms of the kernels of one norm. They take a map with its channels last."""

    op: Norm
    batch: int
    channels: int
    sizes: tuple[int, ...]
    chunk: int
    """The pixels that are summed together, a multiple of 8."""

    @property
    def pixels(self) -> int:
        return math.prod(self.sizes)

    @property
    def chunks(self) -> int:
        return -(-self.pixels // self.chunk)

    @property
    def groups(self) -> int:
        return self.op.num_groups if isinstance(self.op, GroupNorm) else self.channels

    @property
    def centre(self) -> int:
        return int(np.ravel_multi_index([size // 2 for size in self.sizes], self.sizes))

    def affine(self) -> Tensor:
        return ops.constant(np.stack(self.op.affine((self.channels,))).astype(np.float32))

    def flat(self, x: Tensor) -> Tensor:
        return x.to("float32").reshape(self.batch, self.pixels, self.channels)

    def pivots(self, x: Tensor) -> Tensor:
        """(n, groups, 1)"""
        return self.flat(x)[:, self.centre].reshape(self.batch, self.groups, -1)[..., :1]

    def sums(self, x: Tensor) -> Tensor:
        """(n, chunks, 2, channels): of the distances, and of their squares."""
        pivots = self.pivots(x).expand(-1, -1, self.channels // self.groups)
        distances = self.flat(x) - pivots.reshape(self.batch, 1, self.channels)
        if spare := -self.pixels % self.chunk:
            distances = ops.pad(distances, (0, 0, 0, spare))
        distances = distances.reshape(self.batch, self.chunks, self.chunk, self.channels)
        return ops.stack([distances.sum(2), (distances * distances).sum(2)], 2)

    def factors(self, x: Tensor, sums: Tensor, affine: Tensor) -> Tensor:
        """(n, 2, channels): the scales and the shifts."""
        means = sums.sum(1).reshape(self.batch, 2, self.groups, -1).mean(3, keepdim=True)
        mean, square = ops.unbind(means / self.pixels, 1)
        weight, bias = ops.unbind(affine.reshape(2, self.groups, -1), 0)
        scale = weight * ops.rsqrt(ops.relu(square - mean * mean) + self.op.eps)
        return ops.stack([scale, bias - (mean + self.pivots(x)) * scale], 1).flatten(2)

    def applied(self, x: Tensor, factors: Tensor) -> Tensor:
        return (self.flat(x) * factors[:, :1] + factors[:, 1:]).reshape(x.shape)
