"""Convolutions that read the same tensor in the same way run as one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.passes.speed.packing import is_plain_conv


def sibling_convolutions(graph: Graph) -> Graph:
    """Each is matched with its activation, which must be the same for all."""
    families: dict[Any, dict[Node, Conv]] = defaultdict(dict)
    for node in graph.layers:
        if isinstance(node.op, Activation) and graph.uses[node.inputs[0]] == 1:
            conv = node_of(node.inputs[0])
            if is_plain_conv(op := conv.op) and len(op.weight) % 8 == 0:
                geometry = op.weight.shape[2:], op.stride, op.margins, op.dilation
                act = node.op.kind, tuple(node.op.arguments.values())
                families[conv.inputs, geometry, act, conv.precision, node.precision][node] = op
    family_of = {node: family for family in families.values() if len(family) > 1 for node in family}
    results: dict[Node, Tensor] = {}

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if node in family_of and node not in results:
            convs = list(family_of[node].values())
            weight = np.concatenate([op.weight for op in convs])
            bias = np.concatenate(
                [np.zeros(len(op.weight)) if op.bias is None else op.bias for op in convs]
            )
            merged = apply(
                convs[0].with_arguments(weight=weight, bias=bias), *node_of(inputs[0]).inputs
            )
            parts = apply(node.op, merged).split([len(op.weight) for op in convs], 1)
            results.update(zip(family_of[node], parts, strict=True))
        return results.get(node)

    return rewrite_where(graph, visit)
