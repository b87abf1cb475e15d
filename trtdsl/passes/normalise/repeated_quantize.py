"""Two quantize layers that meet, as where padding turns out to be empty, become one."""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.quantisation import Quantize


def drop_repeated_quantize(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not isinstance(node.op, Quantize):
            return None
        before = node_of(inputs[0]).op
        return inputs[0] if isinstance(before, Quantize) and before.scale == node.op.scale else None

    return rewrite_where(graph, visit)
