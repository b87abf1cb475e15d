"""A workaround for a TensorRT-RTX fault: its group norm for channels-first maps doesn't compile.

It takes that kernel for a map of a fixed size that isn't between two convolutions.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.convolution import Filter
from trtdsl.ops.normalisation import GroupNorm
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def avoid_unsafe_group_norms(graph: Graph) -> Graph:
    """Each group becomes an image of its own."""
    after: set[Node] = set()
    for node in graph.layers:
        if isinstance(node.op, Filter) or not after.isdisjoint(_maps_read(node)):
            after.add(node)
    before: set[Node] = set()
    for node in reversed(graph.layers):
        if isinstance(node.op, Filter) or node in before:
            before.update(_maps_read(node))

    @rule(Pattern(GroupNorm))
    def by_rows(norm: Match[GroupNorm]) -> Replacement:
        is_between = norm.node in after and norm.node in before
        is_at_risk = 1 < norm.op.num_groups != norm.shape[1] and all_fixed(norm.shape[2:])
        return norm.op.by_rows(norm.x) if is_at_risk and not is_between else None

    return by_rows(graph)


def _maps_read(node: Node) -> list[Node]:
    """The layers whose layout it can share."""
    if node.op.kind in ("reshape", "permute"):
        return []
    return [node_of(x) for x in node.inputs if x.ndim == len(node.specs[0].shape)]
