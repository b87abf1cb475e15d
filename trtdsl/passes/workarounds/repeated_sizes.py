"""A workaround for a TensorRT-RTX fault: it can fail on one size that is converted twice."""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.constants import SizeValue
from trtdsl.ops.promotion import Cast


def merge_repeated_sizes(graph: Graph) -> Graph:
    made: dict[object, Sequence[Tensor]] = {}

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, SizeValue | Cast) or node.specs[0].ndim:
            return None
        return made.setdefault((*node.op.arguments.items(), *inputs), redo(node, inputs))

    return rewrite_where(graph, visit)
