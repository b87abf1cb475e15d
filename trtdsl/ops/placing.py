"""TensorRT's own scatter, which overwrites. Sorting and the other indexed writes stand on it."""

from __future__ import annotations

from dataclasses import dataclass

from trtdsl.graph.apply import apply
from trtdsl.graph.conditions import require, require_at_least, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import axis
from trtdsl.ops.indexing import check_index, sliced
from trtdsl.ops.joining import cat
from trtdsl.ops.promotion import same_type
from trtdsl.optional import torch


@dataclass(frozen=True, eq=False)
class Scatter(Op, tag="scatter"):
    dim: int

    def infer(self, x: Spec, index: Spec, src: Spec) -> Spec:
        check_index(index)
        require(x.ndim == index.ndim == src.ndim, "All three need as many dimensions.")
        for dim, (size, count, given) in enumerate(
            zip(x.shape, index.shape, src.shape, strict=True)
        ):
            require_equal(count, given, f"The index and src differ in size on axis {dim}.")
            if dim != axis(self.dim, x.ndim):
                require_at_least(size, count, f"The index is larger than the input on axis {dim}.")
        return Spec(x.shape, same_type(x, src))

    def expand(self, x: Tensor, index: Tensor, src: Tensor) -> Tensor | None:
        if x.dtype != "bool":
            return None
        return apply(self, x.to("int32"), index, src.to("int32")) > 0

    def lower(self, b: Lowering, x: ITensor, index: ITensor, src: ITensor) -> ITensor:
        layer = b.net.add_scatter(x, b.cast(index, "int32"), src, b.trt.ScatterMode.ELEMENT)
        layer.axis = self.dim % b.output.ndim
        return layer.get_output(0)

    def reference(self, x: torch.Tensor, index: torch.Tensor, src: torch.Tensor) -> torch.Tensor:
        return x.scatter(self.dim, index.long(), src)


def placed(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return apply(Scatter(dim), x, index, src)


def placed_within(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Leaves out what has the index `x.shape[dim]`."""
    spare = sliced(x, dim, None, 1)
    return sliced(placed(cat([x, spare], dim), dim, index, src), dim, None, x.shape[dim])
