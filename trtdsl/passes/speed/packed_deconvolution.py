"""A transposed convolution of stride 2 as a convolution that makes each 2×2 block at once."""

from collections.abc import Sequence

from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.passes.speed.packing import unpack
from trtdsl.passes.sub_pixels import as_convolution


def packed_deconvolution(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not isinstance(op := node.op, ConvTranspose) or (op.stride, op.groups) != ((2, 2), 1):
            return None
        conv, excess = as_convolution(op)
        return None if any(excess) else unpack(apply(conv, *inputs))

    return rewrite_where(graph, visit)
