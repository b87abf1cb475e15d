"""A workaround for a TensorRT 8.6 fault with a tensor that is squeezed, then broadcast in two ways.

With `r = x[0, 0]`, `(r[:, :, None] < r[:, None]).sum(2)` is 0 throughout, and so a sort of `r` is
wrong. A gather helps only after the squeeze.
"""

from collections import defaultdict
from collections.abc import Iterator

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_first_inputs
from trtdsl.graph.size import product
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.elementwise import Binary, Where
from trtdsl.ops.shape import Expand, Permute, Reshape
from trtdsl.passes.match import source_of
from trtdsl.passes.workarounds.fusion import unfused


def copy_before_two_broadcasts(graph: Graph) -> Graph:
    views: dict[Tensor, set[Node]] = defaultdict(set)
    for x in _broadcast(graph):
        if isinstance(node_of(x).op, Reshape) and 1 in (source := _viewed(x)).shape:
            views[source].add(node_of(x))
    at_risk = {view for shared in views.values() if len(shared) > 1 for view in shared}
    return rewrite_first_inputs(graph, at_risk, _squeezed_copy)


def _squeezed_copy(x: Tensor) -> Tensor:
    return unfused(x.reshape([n for n in x.shape if n != 1]) if 1 in x.shape else x)


def _broadcast(graph: Graph) -> Iterator[Tensor]:
    """The tensors of more than one element that a layer repeats."""
    for node in graph.layers:
        if isinstance(node.op, Binary | Where | Expand):
            whole = product(node.specs[0].shape)
            yield from (x for x in node.inputs if product(x.shape) not in (1, whole))


def _viewed(x: Tensor) -> Tensor:
    return source_of(x, lambda node: isinstance(node.op, Reshape | Permute))
