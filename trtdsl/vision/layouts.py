"""The forms in which decoders and cameras leave a frame, and the way from each to upright RGB."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl import kernels, ops
from trtdsl.arrays import Array
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor

MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
"""The shares of red and of blue in the luma."""
_ONE = 1 << 16


@dataclass(frozen=True)
class Layout:
    form: str = "rgb"
    """Or "bgr", (h, w, 3); "grey", (h, w); "nv12" or "i420", (h * 3 / 2, w)."""
    orientation: int = 1
    """As EXIF numbers it."""
    matrix: str = "bt601"
    is_full_range: bool = False

    @property
    def is_yuv(self) -> bool:
        return self.form in ("nv12", "i420")

    @property
    def shape(self) -> tuple[int | str, ...]:
        if self.is_yuv:
            return "3*h", "2*w"
        return ("h", "w") if self.form == "grey" else ("h", "w", 3)

    @property
    def turns(self) -> tuple[bool, bool, bool]:
        """Whether the stored rows are reversed, the columns are, and the two then change places."""
        code = self.orientation
        return code in (3, 4, 6, 7), code in (2, 3, 7, 8), code > 4

    def size_of(self, shape: Any) -> tuple[Any, ...]:
        """The height and width of the upright frame."""
        size = shape[0] // 3 * 2 if self.is_yuv else shape[0], shape[1]
        return size[::-1] if self.turns[2] else size

    @property
    def factors(self) -> tuple[int, ...]:
        """Black, the luma's gain, red from V, green from U and V, and blue from U."""
        red, blue = MATRICES[self.matrix]
        black, luma, chroma = (0, 1.0, 2.0) if self.is_full_range else (16, 255 / 219, 255 / 112)
        red_v, blue_u, green = chroma * (1 - red), chroma * (1 - blue), 1 - red - blue
        factors = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
        return black, *(round(factor * _ONE) for factor in factors)


def upright(frames: Tensor, layout: Layout, to_bgr: bool) -> Tensor:
    """A batch of them as (n, h, w, 3)."""
    flips_rows, flips_columns, swaps_axes = layout.turns
    if layout.is_yuv:
        colours = _colours(frames.to("int32"), layout)
        x = ops.stack([ops.clamp(each, 0, 255) for each in colours], -1).flatten(3, 4).flatten(1, 2)
    else:
        x = frames[..., None].expand(-1, -1, -1, 3) if layout.form == "grey" else frames
    stored: Shape = x.shape[1:3]
    for axis, flips in enumerate((flips_rows, flips_columns, (layout.form == "bgr") != to_bgr), 1):
        x = ops.flip(x, axis) if flips else x
    x = (x.transpose(1, 2) if swaps_axes else x).to("uint8")
    turns = {"flips_rows": flips_rows, "flips_columns": flips_columns, "swaps_axes": swaps_axes}
    fused: Tensor = ops.kernel(
        kernels.source("upright", form=layout.form, to_bgr=to_bgr, **turns),
        frames,
        plain=lambda _: x,
        scalars=(*stored, *layout.factors),
        **kernels.over_pixels(*x.shape[:3]),
    )
    return fused


def rgb_on_host(frame: Array, layout: Layout) -> Array:
    if layout.is_yuv:
        colours = np.stack(_colours(frame[None].astype(np.int32), layout), -1)
        x = colours.clip(0, 255).astype(np.uint8).reshape(-1, frame.shape[1], 3)
    else:
        x = frame[..., None].repeat(3, 2) if layout.form == "grey" else frame
    *flips, swaps_axes = layout.turns
    x = np.flip(x, tuple(np.flatnonzero([*flips, layout.form == "bgr"])))
    return x.swapaxes(0, 1) if swaps_axes else x


def _colours(frames: Any, layout: Layout) -> list[Any]:
    """Red, green and blue, each (n, h / 2, 2, w / 2, 2), from an array or a Tensor of integers."""
    count, rows, columns = frames.shape[0], frames.shape[1] // 3, frames.shape[2] // 2
    black, gain, red_v, green_u, green_v, blue_u = layout.factors
    light = frames[:, : 2 * rows].reshape(count, rows, 2, columns, 2) - black
    light = (light + abs(light)) // 2 * gain + _ONE // 2
    chroma = frames[:, 2 * rows :] - 128
    if layout.form == "nv12":
        u, v = (chroma.reshape(count, rows, 1, columns, 1, 2)[..., plane] for plane in (0, 1))
    else:
        u, v = (chroma.reshape(count, 2, rows, 1, columns, 1)[:, plane] for plane in (0, 1))
    return [(light + x) // _ONE for x in (v * red_v, u * green_u + v * green_v, u * blue_u)]
