"""Group norm reads and writes the engine's own type. TensorRT-RTX keeps its sums in FP32 anyway."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.normalisation import GroupNorm


@dataclass(frozen=True, eq=False)
class _UncastGroupNorm(GroupNorm):
    @property
    def needs_fp32(self) -> bool:
        return False


def uncast_group_norm(graph: Graph) -> Graph:
    """Only at fixed sizes: with a RetinaNet's run-time sizes, TensorRT-RTX's builder crashes."""

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, GroupNorm) or not all_fixed(node.specs[0].shape):
            return None
        return redo(node, inputs, op=_UncastGroupNorm(**node.op.arguments))

    return rewrite_where(graph, visit)
