"""TensorRT's own scatter, which overwrites. Sorting and the other indexed writes stand on it."""

from __future__ import annotations

from dataclasses import dataclass

from trtdsl.graph.apply import apply
from trtdsl.graph.conditions import require, require_at_least, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Size, bounds
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.arguments import axis
from trtdsl.ops.indexing import check_index, sliced
from trtdsl.ops.joining import Cat, cat
from trtdsl.ops.promotion import same_type
from trtdsl.ops.shape import full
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
        """TensorRT takes no more indices along the axis than there are places."""
        if x.dtype == "bool":
            return apply(self, x.to("int32"), index, src.to("int32")) > 0
        dim = self.dim % x.ndim
        size, count = x.shape[dim], index.shape[dim]
        parts = node_of(x).inputs if isinstance(node_of(x).op, Cat) else ()
        if bounds(size - count)[0] >= 0 or count in (part.shape[dim] for part in parts):
            return None
        more = count - size if isinstance(count - size, int) else count
        return _with_spare(x, dim, index, src, more)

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
    return _with_spare(x, dim, index, src, 1)


def _with_spare(x: Tensor, dim: int, index: Tensor, src: Tensor, more: Size) -> Tensor:
    spare = full((*x.shape[:dim], more, *x.shape[dim + 1 :]), 0, dtype=x.dtype)
    return sliced(placed(cat([x, spare], dim), dim, index, src), dim, None, x.shape[dim])
