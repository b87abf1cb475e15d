"""Spelling out the operators that TensorRT has no exact layer for."""

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def expand(graph: Graph) -> Graph:
    """The graph with only operators that lower themselves. An expansion may expand in turn."""
    while (expanded := _expand_once(graph)) is not graph:
        graph = expanded
    return graph


@rule(Pattern(Op))
def _expand_once(layer: Match[Op]) -> Replacement:
    result: Replacement = layer.op.expand(*layer.inputs)
    return result
