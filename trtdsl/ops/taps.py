"""Resampling one axis by gathering each output's neighbours: exact where `add_resize` is not.

Coordinates and weights are computed in FP32 whatever the engine's precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.constants import arange
from trtdsl.ops.elementwise import clamp, eq, maximum, where
from trtdsl.ops.indexing import index_select


@dataclass(frozen=True)
class Kernel:
    """A triangle, or Keys' cubic if `cubic_coeff` is given."""

    cubic_coeff: float | None
    exclude_outside: bool
    """Whether neighbours beyond the border are left out, rather than copied from the border."""
    stretch: Tensor | float = 1.0
    """How much wider the kernel is made, against aliasing."""
    most_stretch: Size = 1
    """A whole number that `stretch` doesn't exceed."""

    def weigh(self, distance: Tensor) -> Tensor:
        t = abs(distance) / self.stretch
        if (a := self.cubic_coeff) is None:
            return maximum(1 - t, 0.0)
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a
        return where(t < 1, near, where(t < 2, far, 0.0))


def filtered(x: Tensor, dim: int, whole: Tensor, fraction: Tensor, kernel: Kernel) -> Tensor:
    """Sample axis `dim` at the coordinates `whole + fraction`, with `fraction` from 0 to 1."""
    radius = kernel.most_stretch * (1 if kernel.cubic_coeff is None else 2)
    with scope(precision="fp32"):
        offsets = arange(1 - radius, radius + 1)
        places = whole[:, None] + offsets
        inside = clamp(places, 0, x.shape[dim] - 1)
        weights = kernel.weigh(offsets - fraction[:, None])
        if kernel.exclude_outside:
            weights = where(eq(places, inside), weights, 0.0)
    return weighted_sum(x, dim, inside, weights)


def weighted_sum(x: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    """Both have a row for each output. Each row of `weights` is scaled to add up to 1."""
    taps = index_select(x, dim, places)
    with scope(precision="fp32"):
        weights = weights / weights.sum(1, keepdim=True)
        weights = weights.reshape(weights.shape + (1,) * (x.ndim - dim - 1))
        return (taps * weights).sum(dim + 1).to(x.dtype)


def largest_in(
    windows: Sequence[Tensor], x: Tensor, places: Tensor, beyond: Size
) -> tuple[Tensor, Tensor]:
    """The largest value in each window, and the least of the `places` that have it.

    For each spatial axis, `windows` has a row for each output. No place is above `beyond`.
    A window is read whole: axis by axis, TensorRT-RTX would write out `x` four times for each.
    """
    cells, *others = windows
    for size, window in zip(x.shape[3:], others, strict=True):
        cells = cells[..., None, :, None] * size + window[:, None]
        cells = cells.flatten(-2)
    taps, places = (index_select(each.flatten(2), 2, cells) for each in (x, places))
    largest = taps.amax(-1)
    return largest, where(eq(taps, largest[..., None]), places, beyond).amin(-1)
