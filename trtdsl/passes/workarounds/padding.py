"""Workarounds for two faults with constant padding that goes into a concat.

TensorRT-RTX leaves it unwritten, and TensorRT 8.6 can fail to build it.
"""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.joining import Cat
from trtdsl.ops.padding import Pad


def avoid_unsafe_padding(graph: Graph) -> Graph:
    """It takes a padding of a fixed size. That becomes a gather and a choice."""
    joined = {node_of(x) for node in graph.layers if isinstance(node.op, Cat) for x in node.inputs}

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op = node.op
        if node not in joined or not isinstance(op, Pad) or op.mode != "constant":
            return None
        if not all_fixed(op.pad):
            return None
        (x,) = inputs
        for dim, (before, after) in enumerate(op.margins(x.ndim)):
            if (before, after) != (0, 0):
                places = ops.arange(-before, x.shape[dim] + after)
                nearest = ops.clamp(places, 0, x.shape[dim] - 1)
                is_inside = ops.eq(places, nearest).reshape(-1, *[1] * (x.ndim - dim - 1))
                x = ops.where(
                    is_inside, ops.index_select(x, dim, nearest), ops.constant(op.value, x.dtype)
                )
        return x

    return rewrite_where(graph, visit)
