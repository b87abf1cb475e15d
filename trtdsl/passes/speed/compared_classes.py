"""The best of a few maps by comparisons, which fuse with their neighbours as top-k does not."""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.reduction import TopK

_MOST_CLASSES = 24


def compared_classes(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(op := node.op, TopK) or op.k != 1 or not op.largest:
            return None
        (x,) = inputs
        dim = op.dim % x.ndim
        is_few = isinstance(count := x.shape[dim], int) and 1 < count <= _MOST_CLASSES
        if not is_few or dim >= x.ndim - 2 or x.dtype not in FLOATS:
            return None
        best, *others = ops.split(x, 1, dim)
        label: Tensor | float = 0.0
        for index, other in enumerate(others, 1):
            label, best = ops.where(other > best, float(index), label), ops.maximum(best, other)
        assert isinstance(label, Tensor)
        return best, label.to("int64")

    return rewrite_where(graph, visit)
