"""Which layers TensorRT-RTX may put into one kernel, and how to keep them apart."""

from trtdsl import ops
from trtdsl.graph.op import Op
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.activation import Softmax
from trtdsl.ops.convolution import Filter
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


def unfused(x: Tensor) -> Tensor:
    """A copy by a gather, before which TensorRT works out each index afresh."""
    dim = min(1, x.ndim - 1)
    return ops.index_select(x, dim, ops.arange(x.shape[dim]))
