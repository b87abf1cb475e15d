"""Spelling out the operators that TensorRT has no exact layer for."""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor


def expand(graph: Graph) -> Graph:
    """The graph with only operators that lower themselves. An expansion may expand in turn."""

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | Sequence[Tensor] | None:
        return node.op.expand(*inputs)  # type: ignore[no-any-return]

    while (expanded := rewrite_where(graph, visit)) is not graph:
        graph = expanded
    return graph
