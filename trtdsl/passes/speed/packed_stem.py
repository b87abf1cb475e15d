"""An image's few channels starve the tensor cores, so its first convolution reads it packed."""

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed import packing
from trtdsl.passes.speed.sliced_pooling import pools_by_two


def packed_stem(graph: Graph) -> Graph:
    """Its result is packed too if it is narrow, or if only pooling reads it."""
    pools = [node for node in graph.layers if pools_by_two(node.op, 3)]
    pooled = {
        _before_activation(node.inputs[0]) for node in pools if graph.uses[node.inputs[0]] == 1
    }

    @rule(Pattern(packing.is_plain_conv))
    def pack(conv: Match[Conv]) -> Replacement:
        op, x, shape = conv.op, conv.x, conv.shape
        if op.weight.shape[1] > 4 or max(op.reach) == 1:
            return None
        is_narrow = len(op.weight) <= packing.NARROW
        for outer in (2, 1) if is_narrow or conv.node in pooled else (1,):
            inner = outer * op.stride[0]
            fits = packing.divides(inner, x.shape) and packing.divides(outer, shape)
            if inner in (2, 4) and fits and packing.keeps_pace(op, x, shape):
                packed = packing.pack(x, inner)
                step = 32 if outer == 2 and not is_narrow else 8
                packed = ops.pad(packed, (0, 0, 0, 0, 0, -packed.shape[1] % step))
                y = packing.convolve_blocks(op, packed, (inner, outer), shape)
                return packing.unpack(y) if outer == 2 else y
        return None

    return pack(graph)


def _before_activation(x: Tensor) -> Node:
    node = node_of(x)
    return node_of(node.inputs[0]) if isinstance(node.op, Activation) else node
