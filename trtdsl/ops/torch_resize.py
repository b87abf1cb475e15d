"""`F.interpolate`, down to the way PyTorch's CPU kernels round their coordinates.

TensorRT's resize layer, given the output's shape, computes the same float32 coordinates from
`input size / output size`. It serves wherever PyTorch uses that ratio too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.op import ITensor, Lowering
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, Size, maximum
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.adaptive_pooling import AdaptiveAvgPool
from trtdsl.ops.arguments import Sizes, check_float
from trtdsl.ops.constants import arange, constant
from trtdsl.ops.indexing import index_select
from trtdsl.ops.resampling import Resampling, add_resize, size_or_scale
from trtdsl.ops.taps import Kernel, filtered
from trtdsl.optional import F, torch

_NEAREST = ("nearest", "nearest-exact")
_SMOOTH_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "trilinear": 5}
_SMALL_OUTPUT = 128
"""Up to this height plus width, PyTorch's 2D nearest takes another kernel."""


@dataclass(frozen=True, eq=False)
class Interpolate(Resampling, tag="interpolate"):
    align_corners: bool
    recompute_scale_factor: bool

    def infer(self, x: Spec) -> Spec:
        check_choice("mode", self.mode, (*_NEAREST, *_SMOOTH_RANKS, "area"))
        if self.mode in _SMOOTH_RANKS:
            rank = _SMOOTH_RANKS[self.mode]
            require(x.ndim == rank, f"The mode {self.mode!r} needs an input of {rank} dimensions.")
        else:
            require(3 <= x.ndim <= 5, "The input must have 3, 4 or 5 dimensions.")
            require(not self.align_corners, f"The mode {self.mode!r} has no align_corners.")
        if self.mode not in _NEAREST or x.dtype != "uint8":
            check_float(x)
        can_antialias = self.mode in ("bilinear", "bicubic")
        require(can_antialias or not self.antialias, "Only bilinear and bicubic have antialias.")
        y = self.resized(x)
        require(len(self.sizes(x.shape)) == x.ndim - 2, f"Give one size, or {x.ndim - 2} of them.")
        return y

    def given_scales(self) -> tuple[float, ...] | None:
        """The scale factors, if they and not the two sizes give the coordinates."""
        return None if self.recompute_scale_factor or self.align_corners else self.scale_factor

    def expand(self, x: Tensor) -> Tensor | None:
        sizes = self.sizes(x.shape)
        if all(old == new for old, new in zip(x.shape[2:], sizes, strict=True)) and self.size:
            return x
        if self.mode == "area":
            return apply(AdaptiveAvgPool(sizes), x)
        scales = self.given_scales() or [None] * len(sizes)
        if self.antialias or not all(map(self._layer_is_exact, x.shape[2:], sizes, scales)):
            return self.by_taps(x)
        return None

    def _layer_is_exact(self, old: Size, new: Size, scale: float | None) -> bool:
        if self.mode == "nearest-exact":  # TensorRT breaks ties otherwise; these ratios have none
            is_doubling = any(new == old * 2**power for power in range(8))
            return is_doubling and (
                scale is None or (scale == int(scale) and old * int(scale) == new)
            )
        if scale is None or scale == int(scale):
            return True
        is_fixed = isinstance(old, int) and isinstance(new, int)
        return is_fixed and np.float32(1 / scale) == np.float32(old) / np.float32(new)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        if self.mode in _NEAREST:
            layer = add_resize(b, x, "nearest", "asymmetric")
            layer.nearest_rounding = b.trt.ResizeRoundMode.FLOOR
        else:
            coordinates = "align_corners" if self.align_corners else "half_pixel"
            layer = add_resize(b, x, "cubic" if self.mode == "bicubic" else "linear", coordinates)
        return layer.get_output(0)

    def by_taps(self, x: Tensor) -> Tensor:
        sizes = self.sizes(x.shape)
        scales = self.given_scales() or [None] * len(sizes)
        for dim in reversed(range(2, x.ndim)):
            old, new, scale = x.shape[dim], sizes[dim - 2], scales[dim - 2]
            if old == new and scale in (None, 1):
                continue
            with scope(precision="fp32"):
                step = self._step(old, new, scale, sizes)
                at = arange(new, dtype="float32")
                if self.mode in _NEAREST:
                    at = at if self.mode == "nearest" else at + 0.5
                    places = e.minimum(e.floor(at * step).to("int64"), old - 1)
                else:
                    at = self._coordinates(at, step)
                    whole = e.floor(at)
                    samples = whole.to("int64"), at - whole, self._kernel(old, new, scale, step)
            x = (
                index_select(x, dim, places)
                if self.mode in _NEAREST
                else filtered(x, dim, *samples)
            )
        return x

    def _step(self, old: Size, new: Size, scale: float | None, sizes: Shape) -> Tensor:
        """The distance in the input between two outputs."""
        if self.align_corners:
            return e.where(constant(new) > 1, constant(old - 1) / maximum(new - 1, 1), 0.0)
        ratio = constant(old) / new
        if scale is None:
            return ratio
        # PyTorch sets the scale aside on an axis that it can simply copy or double.
        unchanged = e.eq(old, new)
        if self.mode == "nearest" and len(sizes) == 2:
            is_small = constant(sum(sizes)) <= _SMALL_OUTPUT
            return e.where(is_small & (unchanged | e.eq(2 * old, new)), ratio, 1 / scale)
        if self.mode.endswith("linear") or self.antialias:
            return e.where(unchanged, ratio, 1 / scale)
        return constant(1 / scale)

    def _coordinates(self, at: Tensor, step: Tensor) -> Tensor:
        if self.antialias:  # rounded after the product: the maximum keeps the two steps apart
            return e.maximum((at + 0.5) * step, 0.0) - 0.5
        return at * step if self.align_corners else (at + 0.5) * step - 0.5

    def _kernel(self, old: Size, new: Size, scale: float | None, step: Tensor) -> Kernel:
        is_cubic = self.mode == "bicubic"
        if not self.antialias:
            return Kernel(-0.75 if is_cubic else None, exclude_outside=False)
        if scale is not None:
            most: Size = math.ceil(1 / scale)
        else:
            gaps = maximum(new - 1, 1) if self.align_corners else new
            most = (old + gaps - 1) // gaps
        return Kernel(-0.5 if is_cubic else None, True, e.maximum(step, 1.0), most)

    def reference(self, x: torch.Tensor) -> object:
        arguments = self.arguments
        if self.mode not in _SMOOTH_RANKS:
            del arguments["align_corners"]
        if self.scale_factor is None:
            del arguments["recompute_scale_factor"]
        wide = x.float() if x.is_floating_point() else x  # the CPU lacks some FP16 kernels
        if self.antialias and self.sizes(x.shape)[-1] == 1:
            # Here PyTorch's CPU kernel repeats the first row, though its CUDA kernel is right.
            arguments |= {k: v[::-1] for k, v in arguments.items() if isinstance(v, tuple)}
            return F.interpolate(wide.mT.contiguous(), **arguments).mT.to(x.dtype)
        return F.interpolate(wide.contiguous(), **arguments).to(x.dtype)


@operator
def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize as PyTorch does. `size` may come from another tensor's run-time shape."""
    check_tensors(x)
    target = size_or_scale(size, scale_factor, x.ndim - 2)
    flags = bool(antialias), bool(align_corners), bool(recompute_scale_factor)
    return apply(Interpolate(*target, mode, *flags), x)
