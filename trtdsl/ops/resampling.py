"""What `interpolate` and `resize` share: their output size, and TensorRT's own resize layer."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from trtdsl.graph.conditions import require
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, all_fixed, scaled
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_sizes, per_axis


@dataclass(frozen=True, eq=False)
class Resampling(Op):
    size: Shape | None
    scale_factor: tuple[float, ...] | None
    mode: str
    antialias: bool

    def by_taps(self, x: Tensor) -> Tensor:
        """The result without TensorRT's resize layer."""
        raise NotImplementedError

    def sizes(self, shape: Shape) -> Shape:
        """The new sizes of the last axes."""
        if self.scale_factor is None:
            return self.size or ()
        return tuple(map(scaled, shape[-len(self.scale_factor) :], self.scale_factor))

    def resized(self, x: Spec) -> Spec:
        require((self.size is None) != (self.scale_factor is None), "Give size or scale_factor.")
        if self.scale_factor is None:
            check_sizes("size", self.size)
        else:
            is_scale = all(
                isinstance(s, int | float) and 0 < s < math.inf for s in self.scale_factor
            )
            require(is_scale, f"scale_factor must be numbers above 0, not {self.scale_factor!r}.")
        axes = len(self.size or self.scale_factor or ())
        require(0 < axes <= x.ndim, f"There are {axes} sizes for {x.ndim} dimensions.")
        return Spec((*x.shape[:-axes], *self.sizes(x.shape)), x.dtype)

    def with_arguments(self, **changes: Any) -> Any:
        """A new size takes the place of a scale factor, and the other way round."""
        axes = len(self.size or self.scale_factor or ())
        for given, other in (("size", "scale_factor"), ("scale_factor", "size")):
            if changes.get(given) is not None:
                changes = {other: None, **changes, given: per_axis(changes[given], axes)}
        return dataclasses.replace(self, **changes)


def size_or_scale(size: Any, scale_factor: Any, axes: int) -> tuple[Any, Any]:
    first, second = (None if v is None else per_axis(v, axes) for v in (size, scale_factor))
    return first, second


def add_resize(b: Lowering, x: ITensor, mode: str, coordinates: str) -> Any:
    """A resize layer to the output's shape. Given scales instead, TensorRT rounds differently."""
    layer = b.net.add_resize(x)
    if all_fixed(b.output.shape):
        layer.shape = b.output.shape
    else:
        layer.set_input(1, b.sizes(b.output.shape))
    layer.resize_mode = getattr(b.trt.InterpolationMode, mode.upper())
    transformations = b.trt.ResizeCoordinateTransformation
    layer.coordinate_transformation = getattr(transformations, coordinates.upper())
    return layer
