"""A workaround for a TensorRT-RTX fault: a reduction that is fused with a broadcast mixes up axes.

That takes one over other axes than the last, of pairs from two broadcasts, or of what a softmax or
a reduction over other axes has been spread over. With its axes moved to the end, it is right.
"""

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Softmax
from trtdsl.ops.constants import Constant
from trtdsl.ops.elementwise import Binary, Where
from trtdsl.ops.reduction import Reduce
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.workarounds.fusion import is_fusible

_Axes = frozenset[int]


def avoid_unsafe_reductions(graph: Graph) -> Graph:
    spread: dict[Node, set[_Axes]] = {}
    for node in graph.nodes:
        earlier = (spread[node_of(x)] for x in node.inputs if is_fusible(node))
        spread[node] = _spread_over(node).union(*earlier)

    @rule(Pattern(Reduce))
    def move_axes(layer: Match[Reduce]) -> Replacement:
        x, op = layer.x, layer.op
        reduced = sorted(dim % x.ndim for dim in op.dim)
        order = [dim for dim in range(x.ndim) if dim not in reduced] + reduced
        if order == sorted(order) or spread[layer.node] <= {_from_the_end(x, reduced)}:
            return None
        last = op.with_arguments(dim=(-1,), keepdim=False)
        return apply(last, x.permute(order).flatten(x.ndim - len(reduced))).reshape(layer.shape)

    return move_axes(graph)


def _spread_over(node: Node) -> set[_Axes]:
    """The axes along which the layer repeats a value that isn't a constant."""
    if isinstance(node.op, Softmax):
        return {_from_the_end(node.inputs[0], [node.op.dim])}
    if not isinstance(node.op, Binary | Where):
        return set()
    shape = node.specs[0].shape
    return {
        frozenset(
            a for a in range(-len(shape), 0) if shape[a] != 1 and (-a > x.ndim or x.shape[a] == 1)
        )
        for x in node.inputs
        if not isinstance(node_of(x).op, Constant)
    } - {frozenset()}


def _from_the_end(x: Tensor, dims: list[int]) -> _Axes:
    return frozenset(dim % x.ndim - x.ndim for dim in dims if x.shape[dim] != 1)
