"""Which layers TensorRT-RTX may put into one kernel, and how to keep them apart."""

from collections.abc import Callable

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, product
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Activation, Softmax
from trtdsl.ops.convolution import Filter
from trtdsl.ops.elementwise import Binary, Unary
from trtdsl.ops.normalisation import LayerNorm
from trtdsl.ops.pooling import Pool
from trtdsl.ops.products import MatMul
from trtdsl.ops.reduction import Reduce


def is_fusible(node: Node) -> bool:
    """Whether its input can be worked out in the same kernel as its result."""
    return not isinstance(node.op, Filter | MatMul | Pool)


def reduced_axes(op: Op) -> tuple[int, ...]:
    """Its axes, but none for instance and group norms, which work on a view with other axes."""
    if isinstance(op, LayerNorm):
        return tuple(range(-len(op.normalized_shape), 0))
    return op.dim if isinstance(op, Reduce) else (op.dim,) if isinstance(op, Softmax) else ()


def before_broadcasts(
    graph: Graph, is_unsafe: Callable[[Shape, Shape], bool], shared: bool = False
) -> set[Node]:
    """The layers that lead, element by element, to arithmetic with an operand of an unsafe shape.

    `is_unsafe` takes that shape, with all its axes, and the result's. With `shared`, the way may go
    through tensors that have other readers.
    """
    found: set[Node] = set()
    for node in reversed(graph.layers):
        whole = node.specs[0].shape
        if isinstance(node.op, Activation | Binary | Unary):
            parts = ((1,) * (len(whole) - x.ndim) + x.shape for x in node.inputs)
            leads_on = node in found or any(is_unsafe(part, whole) for part in parts)
        else:
            leads_on = node in found and _may_vanish(node)
        if leads_on:
            found.update(node_of(x) for x in node.inputs if shared or graph.uses[x] == 1)
    return found


def _may_vanish(node: Node) -> bool:
    """Whether it is like a view or a cast, which TensorRT drops if they come to nothing."""
    counts = [product(x.shape) for x in node.inputs]
    return is_fusible(node) and counts == [product(node.specs[0].shape)]


def unfused(x: Tensor) -> Tensor:
    """A copy by a gather, before which TensorRT works out each index afresh."""
    dim = min(1, x.ndim - 1)
    return ops.index_select(x, dim, ops.arange(x.shape[dim]))
