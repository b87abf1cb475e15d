"""ONNX's Upsample, Resize and GridSample."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.errors import check_choice, warn
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.sizes import Ratio, meant
from trtdsl.frontends.onnx.values import Value, decimal, items, numbers, permuted, tensor
from trtdsl.graph.apply import apply
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import current_scope
from trtdsl.graph.size import Size, Symbolic
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor, node_of, spec_of
from trtdsl.ops.arguments import axis
from trtdsl.ops.onnx_resize import Resize

_LARGEST_SIDE = 8192
_NUDGE = 1 + 2**-40


@converts("Upsample")
def upsample(data: Value, scales: Value, *, mode: str = "nearest") -> Tensor:
    """It is also opset 10's Resize, whose nearest mode rounds up on an axis that shrinks."""
    check_choice("mode", mode, ("nearest", "linear", "bilinear"))
    x, factors = tensor(data), items(scales, "scales")
    require(len(factors) == x.ndim, f"It has {len(factors)} scales for {x.ndim} dimensions.")
    mode, steps = mode.removeprefix("bi"), {"floor": dict(enumerate(factors))}
    if mode == "nearest":
        shrunk = [dim for dim, s in enumerate(factors) if isinstance(s, float) and s < 1]
        steps["ceil"] = {dim: steps["floor"].pop(dim) for dim in shrunk}
    for rounding, by_axis in steps.items():
        x = _resized(x, None, by_axis, {}, mode=mode, coordinates="asymmetric", rounding=rounding)
    return x


@converts("Resize")
def resize(
    data: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11:
        return upsample(data, roi, mode=mode)
    x = tensor(data)
    dims = [axis(dim, x.ndim) for dim in axes or range(x.ndim)]
    factors = [] if scales is None else items(scales, "scales")
    targets = [] if sizes is None else items(sizes, "sizes")
    require(
        sorted(map(len, (factors, targets))) == [0, len(dims)],
        f"It needs either {len(dims)} scales or {len(dims)} sizes.",
    )
    crops = {}
    if coordinate_transformation_mode == "tf_crop_and_resize":
        ends = [] if roi is None else list(map(decimal, numbers(roi, "roi")))
        require(len(ends) == 2 * len(dims), f"Its roi needs {2 * len(dims)} numbers.")
        crops = {dim: (ends[index], ends[len(dims) + index]) for index, dim in enumerate(dims)}
    return _resized(
        x,
        dict(zip(dims, targets, strict=True)) if targets else None,
        dict(zip(dims, factors, strict=False)),
        crops,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coeff=cubic_coeff_a,
        exclude_outside=exclude_outside and mode != "nearest",
        antialias=antialias and mode != "nearest",
        keep_aspect=keep_aspect_ratio_policy if targets else "stretch",
        extrapolation_value=extrapolation_value,
    )


def _resized(
    x: Tensor,
    sizes: Mapping[int, Size] | None,
    scales: Mapping[int, Any],
    crops: Mapping[int, tuple[float, float]],
    **how: Any,
) -> Tensor:
    """The axes that change are moved to the end, as they are in a channels-first model."""
    sizes = _sizes_meant(x, scales) if sizes is None else sizes
    if sizes is None:
        changed = {dim for dim, scale in scales.items() if scale != 1}
    else:
        changed = {dim for dim, size in sizes.items() if size != x.shape[dim]}
    changed |= {dim for dim, crop in crops.items() if crop != (0, 1)}
    if sizes and len(sizes) > 1 and how.get("keep_aspect", "stretch") != "stretch":
        changed = set(sizes)
    else:
        how.pop("keep_aspect", None)
        for spatial in (set(range(2, x.ndim)), set(range(1, x.ndim - 1))):
            changed = spatial if changed and changed <= spatial else changed
        if len(changed) == 1 and x.ndim > 3:  # one size would stand for every spatial axis
            changed.add(max(set(range(x.ndim)) - changed))
    if not (dims := sorted(changed)):
        return x
    order = [*(dim for dim in range(x.ndim) if dim not in changed), *dims]
    if sizes is None:
        how["scale_factor"] = [_scale(scales.get(dim, 1.0), x.shape[dim]) for dim in dims]
    else:
        how["size"] = [sizes.get(dim, x.shape[dim]) for dim in dims]
    if crops:
        how["roi"] = [crops.get(dim, (0.0, 1.0))[end] for end in (0, 1) for dim in dims]
    return permuted(_layer(permuted(x, order), how), np.argsort(order).tolist())


def _layer(x: Tensor, how: dict[str, Any]) -> Tensor:
    """PyTorch's form where there is one, as that is what the speed rewrites know."""
    is_defined = x.dtype in FLOATS or how["mode"] == "nearest"
    require(is_defined, f"It interpolates {x.dtype}, for which ONNX defines no rounding.")
    y = ops.resize(x, **how)
    op = node_of(y).op
    same = op.as_interpolate(spec_of(x)) if isinstance(op, Resize) else None
    return y if same is None else apply(same, x)


def _sizes_meant(x: Tensor, scales: Mapping[int, Any]) -> dict[int, Size] | None:
    """Up to opset 10 there are only scales, so exporters divide the new size by the old one."""
    if not any(isinstance(scale, Ratio | Symbolic) for scale in scales.values()):
        return None
    sizes = {dim: Ratio.of(scale) * Ratio(x.shape[dim]) for dim, scale in scales.items()}
    require(
        all(size.bottom == 1 for size in sizes.values()),
        "Its scales depend on a named size, and don't give whole sizes. Fix that with shape=.",
    )
    return {dim: size.top for dim, size in sizes.items()}


def _scale(given: float, size: Size) -> float:
    """The double that gives the size which ONNX Runtime gets in float32."""
    require(0 < given < math.inf, f"Its scales must be above 0, not {given}.")
    olds = np.array([size]) if isinstance(size, int) else np.arange(1, _LARGEST_SIDE + 1)
    wanted = np.floor(olds.astype(np.float32) * np.float32(given))
    simple = float(meant(given))
    choices = [simple, simple * _NUDGE, given]
    choices += [float(wanted[0] / size) * _NUDGE] if isinstance(size, int) else []
    misses = {scale: olds[np.floor(olds * scale) != wanted] for scale in choices}
    best = min(misses, key=lambda scale: len(misses[scale]))
    if len(misses[best]):
        warn(
            f"{current_scope().name!r} scales by {simple:g}, which float32 rounds. From a size "
            f"such as {misses[best][0]}, ONNX Runtime's result is a pixel smaller. To match it "
            "there, fix the size with shape=."
        )
    return best


@converts("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return ops.grid_sample(tensor(x), tensor(grid), mode, padding_mode, bool(align_corners))
