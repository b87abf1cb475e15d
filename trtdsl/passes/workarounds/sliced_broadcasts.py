"""A workaround for a TensorRT 8.6 fault: a slice is misread if it is broadcast in two shapes.

With `r = x[0, 0]`, `r[:, :, None] < r[:, None]` is false throughout, and so a sort of `r` is wrong.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.size import product
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.elementwise import Binary, Where
from trtdsl.ops.indexing import Slice
from trtdsl.ops.shape import Expand, Permute, Reshape
from trtdsl.passes.workarounds.fusion import unfused


def copy_broadcast_slices(graph: Graph) -> Graph:
    views: dict[Node, set[Node]] = defaultdict(set)
    for view in _broadcast(graph):
        source = view
        while isinstance(source.op, Reshape | Permute):
            source = node_of(source.inputs[0])
        if isinstance(source.op, Slice) and source is not view:
            views[source].add(view)
    at_risk = {view for shared in views.values() if len(shared) > 1 for view in shared}
    copied = cache(unfused)

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        return redo(node, [copied(inputs[0])]) if node in at_risk else None

    return rewrite_where(graph, visit)


def _broadcast(graph: Graph) -> Iterator[Node]:
    """The layers whose result is broadcast, and is more than one element."""
    for node in graph.layers:
        if isinstance(node.op, Binary | Where | Expand):
            whole = product(node.specs[0].shape)
            yield from (node_of(x) for x in node.inputs if product(x.shape) not in (1, whole))
