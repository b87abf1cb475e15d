"""Fitting a frame into a detector's input, and mapping results back."""

from dataclasses import dataclass

from trtdsl import ops
from trtdsl.graph.size import Size, maximum, minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.joining import vector

_STEPS = 2048
"""OpenCV's bilinear weights have 11 bits."""


@dataclass(frozen=True)
class Letterbox:
    """Sizes are (height, width). Those of the frame may be known only at run time."""

    frame: tuple[Size, Size]
    canvas: tuple[int, int]
    fit: str = "letterbox"
    """With "stretch" the frame fills the canvas. "val" is as in Ultralytics' validation: the size
    is rounded up, the pixels are rounded as by OpenCV, and boxes may pass the frame's edge."""
    fill: float = 114.0

    def inner(self, axis: int) -> Size:
        """The frame's size on the canvas, to the nearest pixel."""
        if self.fit == "stretch":
            return self.canvas[axis]
        other, scaled = self.frame[1 - axis], self.frame[axis] * self.canvas[1 - axis]
        if self.fit == "val":
            fitted = (scaled + other - 1) // other
        else:
            fitted = (2 * scaled + other) // (2 * other)
        return minimum(maximum(fitted, 1), self.canvas[axis])

    def margin(self, axis: int) -> Size:
        return (self.canvas[axis] - self.inner(axis)) // 2

    def apply(self, frames: Tensor) -> Tensor:
        """(n, h, w, c) frames on the canvas, bilinearly. Gathers keep every shape fixed."""
        (rows, down, in_rows), (columns, across, in_columns) = map(self._neighbours, (0, 1))
        pixels = frames.flatten(1, 2)
        if self.fit == "val":
            down, across = (ops.round(share * _STEPS) / _STEPS for share in (down, across))

        def along(row: Tensor) -> Tensor:
            left, right = (
                ops.index_select(pixels, 1, row[:, None] * self.frame[1] + column).to("float32")
                for column in columns
            )
            return left + (right - left) * across[:, None]

        top, bottom = map(along, rows)
        inside = in_rows[:, None, None] & in_columns[:, None]
        blend = _fixed_point_blend if self.fit == "val" else _blend
        return ops.where(inside, blend(top, bottom, down[:, None, None]), self.fill)

    def _neighbours(self, axis: int) -> tuple[list[Tensor], Tensor, Tensor]:
        """For each place on the canvas: the frame's two, the second's share, and if it is in."""
        inner, last = self.inner(axis), self.frame[axis] - 1
        at = ops.arange(self.canvas[axis], dtype="float32") - self.margin(axis)
        source = ops.clamp((at + 0.5) * (ops.constant(self.frame[axis]) / inner) - 0.5, 0, last)
        first = ops.floor(source)
        pair = [first.to("int32"), ops.minimum(first + 1, last).to("int32")]
        return pair, source - first, (at > -1) & (at < inner)

    @property
    def gain(self) -> Tensor:
        """The pixels of the canvas in one pixel of the frame; if it stretches, along x and y."""
        if self.fit == "val":
            return vector(self.inner(1), self.inner(0)) / vector(*self.frame[::-1])
        down, across = (n / ops.constant(m) for n, m in zip(self.canvas, self.frame, strict=True))
        return ops.stack([across, down]) if self.fit == "stretch" else ops.minimum(down, across)

    def back(self, points: Tensor, clip: bool = True) -> Tensor:
        """Points (..., 2) of the canvas, as x and y in the frame."""
        moved = (points - vector(self.margin(1), self.margin(0))) / self.gain
        return ops.clamp(moved, 0.0, vector(*self.frame[::-1])) if clip else moved


def _blend(top: Tensor, bottom: Tensor, share: Tensor) -> Tensor:
    return top + (bottom - top) * share


def _fixed_point_blend(top: Tensor, bottom: Tensor, share: Tensor) -> Tensor:
    """OpenCV keeps 7 fractional bits of each row and 2 of each product, and then rounds."""
    upper, lower = (
        ops.floor(ops.floor(row * 128) * weight / 32)
        for row, weight in ((top, 1 - share), (bottom, share))
    )
    return ops.floor((upper + lower + 2) / 4)
