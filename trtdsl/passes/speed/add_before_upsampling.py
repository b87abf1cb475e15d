"""Two maps that are enlarged alike and then added are added first, and enlarged once."""

from collections.abc import Sequence

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of, spec_of
from trtdsl.ops.torch_resize import Interpolate


def add_before_upsampling(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if node.op.kind != "add" or any(graph.uses[x] > 1 for x in node.inputs):
            return None
        a, b = map(node_of, inputs)
        if not isinstance(a.op, Interpolate) or not isinstance(b.op, Interpolate):
            return None
        alike = a.op.arguments == b.op.arguments and spec_of(*a.inputs) == spec_of(*b.inputs)
        return apply(a.op, a.inputs[0] + b.inputs[0]) if alike else None

    return rewrite_where(graph, visit)
