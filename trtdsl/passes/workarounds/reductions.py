"""Workarounds for TensorRT-RTX's faults in fusing a reduction, a softmax or a norm with its input.

It mixes up axes if the input repeats a value along other axes than those that are reduced, as the
result of a softmax or of two broadcasts does. It can mistake a slice for the whole. And an output
that is worked out in the same kernel can be wrong.
"""

from collections.abc import Callable, Iterable, Iterator

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Softmax
from trtdsl.ops.constants import Constant
from trtdsl.ops.elementwise import Binary, Where
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, LayerNorm
from trtdsl.ops.reduction import Reduce
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.workarounds.fusion import is_fusible, reduced_axes, unfused
from trtdsl.passes.workarounds.slice_reuse import reusing_slices

_Axes = frozenset[int]
_Reducing = Reduce | Softmax | GroupNorm | InstanceNorm | LayerNorm


def avoid_unsafe_reductions(graph: Graph) -> Graph:
    spread = _inherited(graph, _spread_over)
    reduced = _inherited(graph, lambda n: {_Axes()} if isinstance(n.op, Reduce) else set())

    def spread_result(node: Node) -> set[_Axes]:
        """Only of a reduction's result, as in a softmax, whether that is written out or not."""
        return _spread_over(node, lambda x: bool(reduced[node_of(x)]))

    by_softmax = _inherited(graph, spread_result)
    for_outputs = {x for output in graph.outputs.values() for x in _chain_to(output)}
    reusing = reusing_slices(graph)

    @rule(Pattern(_Reducing))
    def unfuse(layer: Match[Op]) -> Replacement:
        op, (x,) = layer.op, layer.node.inputs
        is_unsafe = x.dtype in FLOATS and not for_outputs.isdisjoint(_chain_to(x))
        is_unsafe |= node_of(x) in reusing
        if dims := reduced_axes(op):
            # Attention and transformers' norms follow broadcasts, and are right as they are.
            is_usual = not isinstance(op, Reduce) and dims[-1] % x.ndim == x.ndim - 1
            axes = frozenset(dim % x.ndim - x.ndim for dim in dims)
            # Even one more axis of size 1 is too many.
            is_unsafe |= bool((by_softmax if is_usual else spread)[node_of(x)] - {axes})
        else:
            is_unsafe |= bool(by_softmax[node_of(x)])
        return redo(layer.node, [unfused(layer.x)]) if is_unsafe else None

    return unfuse(graph)


def _inherited(graph: Graph, own: Callable[[Node], set[_Axes]]) -> dict[Node, set[_Axes]]:
    found: dict[Node, set[_Axes]] = {}
    for node in graph.nodes:
        found[node] = own(node).union(*(found[node_of(x)] for x in node.inputs if is_fusible(node)))
    return found


def _chain_to(x: Tensor) -> Iterator[Tensor]:
    """It, and what it is worked out from element by element, with no second input."""
    yield x
    while len((node := node_of(x)).inputs) == 1 and is_fusible(node):
        if isinstance(node.op, _Reducing):
            break
        yield (x := node.inputs[0])


def _varies(x: Tensor) -> bool:
    return not isinstance(node_of(x).op, Constant)


def _spread_over(node: Node, counts: Callable[[Tensor], bool] = _varies) -> set[_Axes]:
    """The axes along which the layer repeats an input that `counts`."""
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
        if counts(x)
    } - {frozenset()}


def _from_the_end(x: Tensor, dims: Iterable[int]) -> _Axes:
    return frozenset(dim % x.ndim - x.ndim for dim in dims if x.shape[dim] != 1)
