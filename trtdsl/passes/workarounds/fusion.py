"""Which layers TensorRT-RTX may put into one kernel with others."""

from trtdsl.graph.tensor import Node
from trtdsl.ops.convolution import Filter
from trtdsl.ops.pooling import Pool
from trtdsl.ops.products import MatMul


def is_fusible(node: Node) -> bool:
    """Whether its input can be worked out in the same kernel as its result."""
    return not isinstance(node.op, Filter | MatMul | Pool)
