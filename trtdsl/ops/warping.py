"""Sampling an image or a volume at given coordinates."""

from __future__ import annotations

from dataclasses import dataclass

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_float
from trtdsl.ops.promotion import Operand, promote, same_type
from trtdsl.optional import F, torch

_MODES = {"bilinear": "LINEAR", "nearest": "NEAREST", "bicubic": "CUBIC"}
_PADDING_MODES = {"zeros": "FILL", "border": "CLAMP", "reflection": "REFLECT"}


@dataclass(frozen=True, eq=False)
class GridSample(Op, tag="grid_sample"):
    mode: str
    padding_mode: str
    align_corners: bool

    @property
    def needs_fp32(self) -> bool:
        return True  # FP16 can't tell the pixels of a large image apart

    def infer(self, x: Spec, grid: Spec) -> Spec:
        check_choice("mode", self.mode, _MODES)
        check_choice("padding_mode", self.padding_mode, _PADDING_MODES)
        check_float(x)
        require(x.ndim == grid.ndim and x.ndim in (4, 5), "Both need 4 dimensions, or both 5.")
        require(x.ndim == 4 or self.mode != "bicubic", "bicubic needs 4 dimensions.")
        require_equal(grid.shape[-1], x.ndim - 2, f"The grid's last size must be {x.ndim - 2}.")
        batch = require_equal(x.shape[0], grid.shape[0], "The two differ in batch size.")
        return Spec((batch, x.shape[1], *grid.shape[1:-1]), same_type(x, grid))

    def lower(self, b: Lowering, x: ITensor, grid: ITensor) -> ITensor:
        layer = b.net.add_grid_sample(x, grid)
        require(layer is not None, "Volumes need TensorRT-RTX, or a newer classic TensorRT.")
        layer.interpolation_mode = getattr(b.trt.InterpolationMode, _MODES[self.mode])
        layer.sample_mode = getattr(b.trt.SampleMode, _PADDING_MODES[self.padding_mode])
        layer.align_corners = self.align_corners
        return layer.get_output(0)

    def reference(self, x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        return F.grid_sample(x.float(), grid.float(), **self.arguments).to(x.dtype)


@operator
def grid_sample(
    x: Tensor,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    return apply(GridSample(mode, padding_mode, bool(align_corners)), *promote(x, grid))
