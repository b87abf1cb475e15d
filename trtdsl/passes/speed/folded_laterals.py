"""A pyramid's lateral 1×1 convolution is folded into the convolution that reads the sum.

conv(lateral(x) + up(y)) is then one convolution of the narrow x, and one of up(y).
"""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.convolution import Conv
from trtdsl.passes.speed.conv_before_upsampling import small_form
from trtdsl.passes.speed.packing import is_plain_conv


def folded_laterals(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not is_plain_conv(op := node.op) or op.stride[0] > 1 or max(op.reach) == 1:
            return None
        if (total := node_of(inputs[0])).op.kind != "add":
            return None
        reads = (node.inputs[0], *node_of(node.inputs[0]).inputs)
        if any(graph.uses[x] > 1 or node_of(x).precision != node.precision for x in reads):
            return None
        for a, b in (total.inputs, total.inputs[::-1]):
            lateral, small = node_of(a), small_form(b)
            if _only_widens(lateral.op) and small is not None and a.shape == b.shape:
                if lateral.op.bias is not None:  # added to y, it meets the same zero padding
                    small = small + lateral.op.bias[:, None, None]
                above = apply(op.with_arguments(bias=None), apply(node_of(b).op, small))
                return apply(_composed(op, lateral.op), *lateral.inputs) + above
        return None

    return rewrite_where(graph, visit)


def _only_widens(op: Op) -> TypeGuard[Conv]:
    if not is_plain_conv(op) or max(*op.reach, *op.stride) > 1 or np.any(op.margins):
        return False
    return bool(len(op.weight) >= 2 * op.weight.shape[1])


def _composed(op: Conv, lateral: Conv) -> Conv:
    weight = np.tensordot(op.weight.astype(np.float64), lateral.weight[..., 0, 0], (1, 0))
    return op.with_arguments(weight=np.moveaxis(weight, 3, 1).astype(np.float32))
