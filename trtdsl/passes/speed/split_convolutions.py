"""A convolution whose channels are split afterwards becomes one for each part, with no copy."""

from collections.abc import Sequence

import numpy as np

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Activation
from trtdsl.ops.joining import Split
from trtdsl.passes.speed.packing import is_plain_conv


def split_convolutions(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        if not isinstance(node.op, Split) or node.op.dim % inputs[0].ndim != 1:
            return None
        act = node_of(inputs[0])
        if not isinstance(act.op, Activation) or graph.uses[node.inputs[0]] > 1:
            return None
        conv = node_of(act.inputs[0])
        if not is_plain_conv(conv.op) or any(size % 8 != 0 for size in node.op.sizes):
            return None
        edges = np.cumsum([0, *node.op.sizes])
        parts: list[Tensor] = []
        for rows in map(slice, edges, edges[1:]):
            arrays = {role: np.asarray(array[rows]) for role, array in conv.op.arrays.items()}
            parts += redo(act, redo(conv, conv.inputs, op=conv.op.with_arguments(**arrays)))
        return parts

    return rewrite_where(graph, visit)
