"""Steering round a TensorRT-RTX fault: it has no kernel for some transposed convolutions.

Those are some in 3D, and those whose result is shorter than their stride.
"""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.rewrites.sub_pixels import by_sub_pixels


def avoid_unsafe_deconvolutions(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op = node.op
        if isinstance(op, ConvTranspose) and (op.spatial == 3 or _may_be_short(op, *inputs)):
            return by_sub_pixels(op, *inputs)
        return None

    return rewrite_where(graph, visit)


def _may_be_short(op: ConvTranspose, x: Tensor) -> bool:
    least = [size if isinstance(size, int) else 1 for size in x.shape[2:]]
    axes = zip(least, op.stride, op.reach, op.padding, op.output_padding, strict=True)
    return any(
        (size - 1) * step + reach - 2 * padding + extra < step
        for size, step, reach, padding, extra in axes
    )
