"""A concat of channels is one copy, so that the convolutions before it keep their activations.

TensorRT-RTX would have each part written in place, by an activation kernel of its own. It doesn't
if a part is a slice.
"""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.joining import Cat


def copied_concats(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not isinstance(node.op, Cat) or inputs[0].ndim != 4 or node.op.dim % 4 != 1:
            return None
        if not {node_of(x).op.kind for x in inputs} <= {"silu", "add", "max_pool2d"}:
            return None
        first, *others = inputs
        return ops.cat([*first.chunk(2, 1), *others], 1) if first.shape[1] % 16 == 0 else None

    return rewrite_where(graph, visit)
