"""A workaround for a TensorRT-RTX fault: an output is wrong if another is an idle view of it.

That is a chain of reshapes, slices or expansions that changes nothing in the end. A gather makes
a real copy.
"""

from collections import Counter

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.size import product
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.indexing import Slice
from trtdsl.ops.shape import Expand, Permute, Reshape
from trtdsl.passes.match import Match, Pattern, Replacement, rule, source_of
from trtdsl.passes.workarounds.fusion import unfused


def copy_idle_views(graph: Graph) -> Graph:
    outputs = set(graph.outputs.values())
    kinds = {y: (source_of(y, _is_view), y.shape) for y in outputs}
    counts = Counter(kinds.values())
    twins = {y for y in outputs if y.ndim and counts[kinds[y]] > 1 and _is_view(node_of(y))}

    @rule(Pattern(Op))
    def copy(view: Match[Op]) -> Replacement:
        return unfused(*view.with_op(view.op)) if view.node.outputs[0] in twins else None

    return copy(graph)


def _is_view(node: Node) -> bool:
    """Whether it gives all of its input's elements, once each."""
    if not isinstance(node.op, Reshape | Slice | Expand | Permute):
        return False
    return product(node.specs[0].shape) == product(node.inputs[0].shape)
