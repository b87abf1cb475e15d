"""Pooling, resizing, and making a map fit its skip where a size was odd."""

from collections.abc import Callable, Sequence
from typing import Any

from trtdsl import ops
from trtdsl.graph.size import Shape, Size
from trtdsl.graph.tensor import Tensor
from trtdsl.models.saved import linear_mode

POOLINGS = ["max", "avg", "max_ceil", "avg_ceil", "max_3", "avg_3", "linear", "nearest"]
RESIZES = ["nearest", "linear", "linear_aligned"]
PADS = ["pad", "pad_start", "pad_replicate", "pad_reflect"]
_CROPPED_BEFORE: dict[str, Callable[[Size], Size]] = {
    "crop_skip": lambda spare: spare // 2,
    "crop_skip_rounded": lambda spare: spare // 2 + spare % 4 // 3,
    "crop_skip_end": lambda _: 0,
}
CROPS = list(_CROPPED_BEFORE)


def pooled(x: Tensor, kind: str, stride: Sequence[int]) -> Tensor:
    if kind in RESIZES:
        mode = linear_mode(len(stride)) if kind == "linear" else kind
        return ops.interpolate(x, scale_factor=[1 / step for step in stride], mode=mode)
    name, _, variant = kind.partition("_")
    pool: Callable[..., Tensor] = getattr(ops, f"{name}_pool{len(stride)}d")
    if variant == "3":
        return pool(x, 3, stride, 1)
    return pool(x, stride, stride, ceil_mode=variant == "ceil")


def resized(x: Tensor, size: Shape, kind: str) -> Tensor:
    how: dict[str, Any] = {"mode": linear_mode(len(size)), "align_corners": kind != "linear"}
    return (
        x if x.shape[2:] == size else ops.interpolate(x, size, **({} if kind == "nearest" else how))
    )


def cropped(x: Tensor, size: Shape, kind: str = "crop_skip") -> Tensor:
    """About the centre, where torchvision's CenterCrop rounds a half to even, or at the end."""
    return _padded(x, size, lambda lack: -_CROPPED_BEFORE[kind](-lack))


def cropped_evenly(x: Tensor, size: Shape) -> Tensor:
    """By as much at both ends, so it has that size only where no centre had to be rounded."""
    halves = [(a - b) // 2 for a, b in zip(x.shape[:1:-1], size[::-1], strict=True)]
    return ops.pad(x, [-half for half in halves for _ in range(2)])


def fitted(x: Tensor, skip: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """Padding by a negative amount crops."""
    size = skip.shape[2:]
    if kind in CROPS:
        return x, cropped(skip, x.shape[2:], kind)
    if kind in RESIZES:
        return resized(x, size, kind), skip
    if kind == "crop":
        return _padded(x, size, lambda _: 0), skip
    if kind == "pad_start":
        return _padded(x, size, lambda lack: lack), skip
    if kind in PADS:
        return _padded(x, size, lambda lack: lack // 2, kind[4:] or "constant"), skip
    return x, skip


def _padded(
    x: Tensor, size: Shape, before: Callable[[Size], Size], mode: str = "constant"
) -> Tensor:
    lacks = [a - b for a, b in zip(size[::-1], x.shape[:1:-1], strict=True)]
    margins = [margin for lack in lacks for margin in (before(lack), lack - before(lack))]
    return x if x.shape[2:] == size else ops.pad(x, margins, mode)
