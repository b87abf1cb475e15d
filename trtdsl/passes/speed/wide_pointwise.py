"""A wide 1×1 convolution stays a convolution.

TensorRT-RTX would make it a matrix product, with a copy on either side. It doesn't if there is a
dilation, which means nothing to a 1×1 kernel.
"""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.passes.speed.packing import count_pixels, is_plain_conv

_LEAST_PIXELS = 3000
"""With fewer, the matrix product is faster, copies and all."""


def wide_pointwise(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not is_plain_conv(op := node.op) or not op.is_pointwise:
            return None
        if min(op.weight.shape[:2]) < 256:
            return None
        pixels = count_pixels(node.specs[0].shape)
        pays = isinstance(pixels, int) and pixels >= _LEAST_PIXELS
        return redo(node, inputs, op=op.with_arguments(dilation=(2, 2))) if pays else None

    return rewrite_where(graph, visit)
