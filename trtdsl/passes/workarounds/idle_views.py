"""A workaround for a TensorRT-RTX fault: an output is wrong if another is an idle view of it.

That is a reshape, a slice or an expansion that changes nothing. A gather makes a real copy.
"""

from collections import Counter

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.indexing import Slice
from trtdsl.ops.shape import Expand, Reshape
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.workarounds.fusion import unfused


def copy_idle_views(graph: Graph) -> Graph:
    outputs = set(graph.outputs.values())
    counts = Counter(map(_viewed, outputs))
    twins = {y for y in outputs if y.ndim and counts[_viewed(y)] > 1}

    @rule(Pattern(Reshape | Slice | Expand))
    def copy(view: Match[Op]) -> Replacement:
        return unfused(view.x) if view.node.outputs[0] in twins and _is_idle(view.node) else None

    return copy(graph)


def _viewed(x: Tensor) -> Tensor:
    while _is_idle(node := node_of(x)):
        (x,) = node.inputs
    return x


def _is_idle(node: Node) -> bool:
    is_view = isinstance(op := node.op, Reshape | Expand) or (
        isinstance(op, Slice) and op.step == 1
    )
    return is_view and node.specs[0].shape == node.inputs[0].shape
