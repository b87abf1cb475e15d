"""Where TensorRT-RTX would mistake a slice of a tensor for the tensor, in a reduction's kernel.

That kernel keeps each value that it has worked out, and a slice from 0 doesn't make it forget them.
So once the slice is broadcast, padded or joined, its elements are those at the wrong place:
`(x - x[..., :1]).amax(-1)` is 0. A reduction over a short axis is itself made of such slices.
"""

from collections import Counter

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import bounds
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.activation import Softmax
from trtdsl.ops.constants import Constant
from trtdsl.ops.indexing import Slice
from trtdsl.ops.normalisation import LayerNorm
from trtdsl.ops.padding import Pad
from trtdsl.passes.workarounds.fusion import is_fusible, reduced_axes

_Way = tuple[Node, Node | None]
"""A tensor that is read afresh, and the last slice from 0 on the way from there."""

_SHORT = range(2, 7)
"""The lengths at which a reduction can be written out as slices."""


def reusing_slices(graph: Graph) -> set[Node]:
    """The layers whose result reads one tensor both through such a slice and in another way."""
    reads: dict[Node, set[_Way]] = {}
    found: set[Node] = set()
    for node in graph.nodes:
        before = [node_of(x) for x in node.inputs if is_fusible(node)]
        ways = set().union(*(reads[each] for each in before))
        if not before and not isinstance(node.op, Constant):
            ways = {(node, None)}
        elif _cuts(node):
            cut: set[_Way] = {(source, node) for source, _ in ways}
            ways = ways | cut if isinstance(node.op, Softmax | LayerNorm) else cut
        elif isinstance(node.op, Slice):
            ways = {(node, None)}  # another start does make the kernel forget
        counts = Counter(source for source, _ in ways)
        if max(counts.values(), default=0) > 1 or not found.isdisjoint(before):
            found.add(node)
            ways = set()
        reads[node] = ways
    return found


def _cuts(node: Node) -> bool:
    """Whether it takes the start of an axis."""
    op = node.op
    if isinstance(op, Slice):
        return op.step == 1 and bounds(op.span(node.inputs[0].shape[op.dim])[0])[0] <= 0
    if isinstance(op, Pad):
        return any(bounds(margin)[0] < 0 for margin in op.pad)
    return any(node.inputs[0].shape[dim] in _SHORT for dim in reduced_axes(op))
