"""Convolutions that read the same tensor in the same way run as one."""

from collections import defaultdict
from typing import Any

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import is_plain_conv

_ACTIVATED = Pattern(Activation, Pattern(is_plain_conv))


def sibling_convolutions(graph: Graph) -> Graph:
    """Each is matched with its activation. That and the precision must be the same for all."""
    families: dict[Any, dict[Node, Conv]] = defaultdict(dict)
    for act, conv in _ACTIVATED.find(graph):
        if len((op := conv.op).weight) % 8 == 0:
            geometry = op.weight.shape[2:], op.stride, op.margins, op.dilation
            function = act.op.kind, tuple(act.op.arguments.values())
            if conv.node.precision == act.node.precision:
                families[conv.x, geometry, function, act.node.precision][act.node] = op
    family_of = {node: family for family in families.values() if len(family) > 1 for node in family}
    results: dict[Node, Tensor] = {}

    @rule(_ACTIVATED)
    def merge(act: Match[Activation], conv: Match[Conv]) -> Replacement:
        if act.node in family_of and act.node not in results:
            convs = list(family_of[act.node].values())
            weight = np.concatenate([op.weight for op in convs])
            bias = np.concatenate(
                [np.zeros(len(op.weight)) if op.bias is None else op.bias for op in convs]
            )
            merged = apply(convs[0].with_arguments(weight=weight, bias=bias), conv.x)
            parts = apply(act.op, merged).split([len(op.weight) for op in convs], 1)
            results.update(zip(family_of[act.node], parts, strict=True))
        return results.get(act.node)

    return merge(graph)
