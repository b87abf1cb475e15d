"""A workaround for a TensorRT-RTX fault: resizes and poolings in a row take minutes to compile.

It writes each out anew for every tap of the next, so a kernel's source grows with the product of
their taps, by some 30 kB for each. Where that gets large, the map goes through memory.
"""

from collections import Counter

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Size, product
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.indexing import IndexSelect, Slice
from trtdsl.ops.padding import Pad
from trtdsl.ops.reduction import Reduce
from trtdsl.ops.resampling import Resampling
from trtdsl.passes.workarounds.barriers import read_from_memory
from trtdsl.passes.workarounds.fusion import is_fusible, reduced_axes

_MOST_TAPS = 32
_MOST_UNROLLED = 6
"""A sum over more taps is a loop."""
_PAD_COPIES = {"reflect": 2, "replicate": 3}
"""For each axis."""


def part_nested_taps(graph: Graph) -> Graph:
    slices = Counter(node.inputs[0] for node in graph.layers if isinstance(node.op, Slice))
    products: dict[Node, int] = {}
    parted = set()
    for node in graph.nodes:
        before = max((products[node_of(x)] for x in node.inputs if is_fusible(node)), default=1)
        taps = _taps(node) * (_terms(node, slices) if before > 1 else 1)
        if taps > 1 and before * taps > _MOST_TAPS:
            parted.add(node)
        products[node] = _taps(node) if node in parted else before * taps
    return read_from_memory(graph, parted)


def _taps(node: Node) -> int:
    """How many times its input is written out. Of TensorRT's own resizes, only cubic ones count."""
    if isinstance(node.op, Resampling):
        return 16 if node.op.mode.endswith("cubic") else 1
    if isinstance(node.op, IndexSelect) and node.inputs[1].ndim > 1:
        return _unrolled(node.inputs[1].shape[-1])
    return 1


def _terms(node: Node, slices: Counter[Tensor]) -> int:
    """The same for slices, pads, softmaxes and layer norms. A sum of taps counts at its gather."""
    if isinstance(node.op, Slice):
        return slices[node.inputs[0]]
    if isinstance(node.op, Pad):
        copies: int = _PAD_COPIES.get(node.op.mode, 1) ** (len(node.op.pad) // 2)
        return copies
    axes = () if isinstance(node.op, Reduce) else reduced_axes(node.op)
    return _unrolled(product([node.inputs[0].shape[dim] for dim in axes]))


def _unrolled(count: Size) -> int:
    return count if isinstance(count, int) and count <= _MOST_UNROLLED else 1
