"""Resizing with the choices that TensorFlow, Keras and OpenCV make, under ONNX's names.

Every coordinate is a ratio of whole numbers, so that rounding to the nearest pixel is exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.evaluate import evaluate_dsl
from trtdsl.graph.op import ITensor, Lowering
from trtdsl.graph.scope import scope
from trtdsl.graph.size import ARRAY_FUNCTIONS, Shape, Size, maximum, minimum, substitute, variables
from trtdsl.graph.spec import FLOATS, Spec
from trtdsl.graph.tensor import Tensor, spec_of
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import Sizes, check_float, check_number, fixed, plain
from trtdsl.ops.constants import arange, constant
from trtdsl.ops.indexing import index_select
from trtdsl.ops.resampling import Resampling, add_resize, size_or_scale
from trtdsl.ops.taps import Kernel, filtered
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.optional import torch

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_NATIVE_COORDINATES = (*_CENTRED, "align_corners", "asymmetric")
_CROP = "tf_crop_and_resize"
_COORDINATES = (*_NATIVE_COORDINATES, "tf_half_pixel_for_nn", _CROP)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TORCH_MODES = {("linear", 3): "linear", ("linear", 4): "bilinear", ("linear", 5): "trilinear"}
_TORCH_MODES |= {("cubic", 4): "bicubic"} | {("nearest", rank): "nearest" for rank in (3, 4, 5)}
_MAX_DENOMINATOR = 10_000
_LARGE_SIDE, _MOST_CHECKED = 2048, 2**20


@dataclass(frozen=True)
class _Axis:
    """One that is scaled by `up / down`."""

    dim: int
    old: Size
    new: Size
    up: Size
    down: Size

    @property
    def is_filled(self) -> bool:
        """Whether the scale is the ratio of the two sizes, with nothing rounded away."""
        return self.new * self.down == self.old * self.up

    def samples(self) -> tuple[Array, Array] | None:
        """The old and new sizes at each usual value of the named size, if there is only one."""
        if len(names := variables(self.old) | variables(self.new)) > 1:
            return None
        values = dict.fromkeys(names, np.arange(1, _LARGE_SIDE + 1))
        with np.errstate(divide="ignore"):
            sizes = [substitute(size, values, ARRAY_FUNCTIONS) for size in (self.old, self.new)]
        old, new = np.broadcast_arrays(*sizes)
        return old[(old > 0) & (new > 0)], new[(old > 0) & (new > 0)]


@dataclass(frozen=True, eq=False)
class Resize(Resampling, tag="resize"):
    coordinates: str
    rounding: str
    cubic_coeff: float
    exclude_outside: bool
    keep_aspect: str = "stretch"
    roi: tuple[float, ...] | None = None
    extrapolation_value: float = 0.0

    def infer(self, x: Spec) -> Spec:
        check_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        check_choice("coordinates", self.coordinates, _COORDINATES)
        check_choice("rounding", self.rounding, _ROUNDINGS)
        check_choice("keep_aspect", self.keep_aspect, ("stretch", "not_larger", "not_smaller"))
        check_number("cubic_coeff", self.cubic_coeff)
        check_number("extrapolation_value", self.extrapolation_value)
        if self.mode == "nearest":
            require(not self.antialias, "Only linear and cubic have antialias.")
        else:
            check_float(x)
        y = self.resized(x)
        if self.coordinates == _CROP:
            count, roi = 2 * len(self.sizes(x.shape)), self.roi
            require(
                isinstance(roi, tuple)
                and len(roi) == count
                and all(isinstance(end, int | float) and np.isfinite(end) for end in roi),
                f"roi must be {count} numbers: each axis's start, then each one's end.",
            )
        return y

    def sizes(self, shape: Shape) -> Shape:
        if (scale := self._common_scale(shape)) is None:
            return super().sizes(shape)
        olds = shape[-len(self.size or ()) :]
        return tuple(int(int(old) * scale + Fraction(1, 2)) for old in olds)

    def _common_scale(self, shape: Shape) -> Fraction | None:
        if self.keep_aspect == "stretch" or self.size is None:
            return None
        role = "To keep the aspect ratio, a size"
        pairs = zip(self.size, shape[-len(self.size) :], strict=True)
        scales = [Fraction(fixed(new, role), fixed(old, role)) for new, old in pairs]
        return min(scales) if self.keep_aspect == "not_larger" else max(scales)

    def _axes(self, shape: Shape) -> list[_Axis]:
        sizes, axes = self.sizes(shape), []
        for index, new in enumerate(sizes):
            dim, scale = len(shape) - len(sizes) + index, self._common_scale(shape)
            if self.scale_factor is not None:
                scale = _fraction(self.scale_factor[index])
            up, down = (new, shape[dim]) if scale is None else scale.as_integer_ratio()
            axes.append(_Axis(dim, shape[dim], new, up, down))
        return axes

    def as_interpolate(self, x: Spec) -> Interpolate | None:
        """PyTorch's form of this resize, if it has one that gives the same result."""
        axes, mode = self._axes(x.shape), _TORCH_MODES.get((self.mode, x.ndim))
        is_plain = x.dtype in FLOATS and not (self.antialias or self.exclude_outside)
        is_aligned = self.coordinates == "align_corners"
        if not (mode and is_plain and len(axes) == x.ndim - 2) or self.coordinates == _CROP:
            return None
        if not (is_aligned or all(axis.is_filled for axis in axes)):
            return None
        if mode == "nearest":
            agrees = not is_aligned and all(map(self._picks_like_torch, axes))
        else:
            agrees = is_aligned or all(map(self._is_centred, axes))
            agrees &= self.mode == "linear" or self.cubic_coeff == -0.75
        is_whole = self.scale_factor and all(axis.down == 1 for axis in axes)
        size, factor = (None, self.scale_factor) if is_whole else (self.sizes(x.shape), None)
        return Interpolate(size, factor, mode, False, is_aligned, False) if agrees else None

    def _is_centred(self, axis: _Axis) -> bool:
        """Despite its name, pytorch_half_pixel differs from PyTorch for an output of one pixel."""
        if self.coordinates != "pytorch_half_pixel":
            return self.coordinates in _CENTRED
        sizes = axis.samples()
        return sizes is not None and bool((sizes[0][sizes[1] == 1] == 1).all())

    def _picks_like_torch(self, axis: _Axis) -> bool:
        """PyTorch's float32 coordinates can fall short of a pixel's edge that they should meet."""
        old, new, factor = axis.old, axis.new, axis.new // axis.old
        if not isinstance(old, int) and isinstance(factor, int) and new == factor * old:
            old, new = _LARGE_SIDE, factor * _LARGE_SIDE
        if isinstance(old, int) and isinstance(new, int):
            at: Any = np.arange(min(new, _MOST_CHECKED))
            slope, offset, unit = self._line(_Axis(axis.dim, old, new, new, old))
            ours = self._nearest(at * slope + offset, unit).clip(0, old - 1)
            theirs = np.floor(at.astype(np.float32) * (np.float32(old) / np.float32(new)))
            return len(at) == new and bool((ours == theirs).all())
        sizes = axis.samples()
        if sizes is None or (self.coordinates, self.rounding) != ("asymmetric", "floor"):
            return False
        period = sizes[1] // np.gcd(*sizes)  # of the coordinates that lie on an edge
        return bool(((period == sizes[1]) | (period & (period - 1) == 0)).all())

    def expand(self, x: Tensor) -> Tensor | None:
        axes = self._axes(x.shape)
        is_native = (
            self.mode != "nearest"
            and self.coordinates in _NATIVE_COORDINATES
            and not (self.antialias or self.exclude_outside)
            and all(axis.is_filled for axis in axes)
            and (x.ndim, len(axes)) == (4, 2)
        )
        if is_native:
            return None
        same = self.as_interpolate(spec_of(x))
        return self.by_taps(x) if same is None else apply(same, x)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        coordinates = "half_pixel" if self.coordinates in _CENTRED else self.coordinates
        layer = add_resize(b, x, self.mode, coordinates)
        layer.cubic_coeff = self.cubic_coeff
        if self.coordinates == "pytorch_half_pixel":
            layer.selector_for_single_pixel = b.trt.ResizeSelector.UPPER
        return layer.get_output(0)

    def by_taps(self, x: Tensor) -> Tensor:
        axes, y = self._axes(x.shape), x
        for axis in reversed(axes):
            if axis.up != axis.down or self.coordinates in ("tf_half_pixel_for_nn", _CROP):
                y = self._resample(y, axis, axis.dim - axes[0].dim)
        for index, axis in enumerate(axes) if self.coordinates == _CROP else ():
            slope, offset, unit = self._line(axis, index)
            at = (arange(axis.new) * slope + offset).reshape(-1, *[1] * (x.ndim - axis.dim - 1))
            is_outside = (at < 0) | (at > unit * (axis.old - 1))
            y = e.where(is_outside, constant(self.extrapolation_value, y.dtype), y)
        return y

    def _line(self, axis: _Axis, index: int = 0) -> tuple[Size, Size, Size]:
        """Output `i` lies at `(slope * i + offset) / unit`. `index` is the axis's in the roi."""
        old, new, up, down = axis.old, axis.new, axis.up, axis.down
        slope, offset, unit = 2 * down, down - up, 2 * up
        several, gaps = minimum(new - 1, 1), maximum(new - 1, 1)
        if self.coordinates == "asymmetric":
            offset = 0
        elif self.coordinates == "tf_half_pixel_for_nn":
            offset = down
        elif self.coordinates == "pytorch_half_pixel":
            offset *= several
        elif self.coordinates == "half_pixel_symmetric":
            offset += old * up - new * down
        elif self.coordinates == "align_corners":
            slope, offset, unit = old - 1, 0, gaps
        elif self.coordinates == _CROP and self.roi:
            start, end = map(_fraction, self.roi[index :: len(self.roi) // 2])
            parts = start.denominator * end.denominator
            first, length = int(start * parts) * (old - 1), int((end - start) * parts) * (old - 1)
            slope, unit = 2 * length, 2 * parts * gaps
            offset = 2 * first * gaps + length * (1 - several)
        return slope, offset, unit

    def _nearest(self, at: Any, unit: Size) -> Any:
        nudges = dict(zip(_ROUNDINGS, (unit - 1, unit, 0, 2 * unit - 1), strict=True))
        return (at * 2 + nudges[self.rounding]) // (2 * unit)

    def _resample(self, x: Tensor, axis: _Axis, index: int) -> Tensor:
        slope, offset, unit = self._line(axis, index)
        at, up, down = arange(axis.new) * slope + offset, axis.up, axis.down
        if self.mode == "nearest":
            return index_select(x, axis.dim, e.clamp(self._nearest(at, unit), 0, axis.old - 1))
        with scope(precision="fp32"):
            fraction = at % unit / unit
            widening = (e.maximum(constant(down) / up, 1.0), (down + up - 1) // up)
        cubic_coeff = self.cubic_coeff if self.mode == "cubic" else None
        kernel = Kernel(cubic_coeff, self.exclude_outside, *(widening if self.antialias else ()))
        return filtered(x, axis.dim, at // unit, fraction, kernel)

    def reference(self, x: torch.Tensor) -> object:
        return evaluate_dsl(self.by_taps, x)


def _fraction(value: float) -> Fraction:
    """The ratio that a float stands for, as 0.6 does for 3/5."""
    return Fraction(value).limit_denominator(_MAX_DENOMINATOR)


@operator
def resize(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coeff: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    keep_aspect: str = "stretch",
    roi: Sequence[float] | None = None,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Resize the last axes as ONNX's Resize does. One number stands for each spatial axis."""
    check_tensors(x)
    sizes, scales = size_or_scale(size, scale_factor, max(x.ndim - 2, 1))
    details = coordinates, rounding, plain(cubic_coeff), bool(exclude_outside)
    crop = plain(roi), plain(extrapolation_value)
    return apply(Resize(sizes, scales, mode, bool(antialias), *details, keep_aspect, *crop), x)
