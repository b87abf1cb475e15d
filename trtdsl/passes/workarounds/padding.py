"""Workarounds for faults with constant padding that goes into a concat, or is shared.

That is where a convolution and another layer read it, or a convolution reads the map that it pads.
TensorRT-RTX leaves it unwritten, and TensorRT 8.6 can fail to build it.
"""

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import node_of
from trtdsl.ops.convolution import Filter
from trtdsl.ops.joining import Cat
from trtdsl.ops.padding import Pad
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def avoid_unsafe_padding(graph: Graph) -> Graph:
    """It takes a padding of a fixed size. That becomes a gather and a choice."""
    at_risk = {
        node_of(x)
        for node in graph.layers
        for x in node.inputs
        if isinstance(node.op, Cat) or (isinstance(node.op, Filter) and graph.uses[x] > 1)
    }
    convolved = {node.inputs[0] for node in graph.layers if isinstance(node.op, Filter)}
    at_risk |= {node for node in graph.layers if not convolved.isdisjoint(node.inputs)}

    @rule(Pattern(Pad))
    def gather(pad: Match[Pad]) -> Replacement:
        op, x = pad.op, pad.x
        if pad.node not in at_risk or op.mode != "constant" or not all_fixed(op.pad):
            return None
        for dim, (before, after) in enumerate(op.margins(x.ndim)):
            if (before, after) != (0, 0):
                places = ops.arange(-before, x.shape[dim] + after)
                nearest = ops.clamp(places, 0, x.shape[dim] - 1)
                is_inside = ops.eq(places, nearest).reshape(-1, *[1] * (x.ndim - dim - 1))
                x = ops.where(
                    is_inside, ops.index_select(x, dim, nearest), ops.constant(op.value, x.dtype)
                )
        return x

    return gather(graph)
