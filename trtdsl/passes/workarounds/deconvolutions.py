"""Workarounds for TensorRT-RTX's faults with transposed convolutions.

It has no kernel for some in 3D, nor for those whose result is shorter than their stride. A grouped
one has crashed the process on the general kernels, which it must use where sizes vary.
"""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.passes.sub_pixels import by_sub_pixels


def avoid_unsafe_deconvolutions(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op = node.op
        if isinstance(op, ConvTranspose) and _is_at_risk(op, *inputs):
            return by_sub_pixels(op, *inputs)
        return None

    return rewrite_where(graph, visit)


def _is_at_risk(op: ConvTranspose, x: Tensor) -> bool:
    return op.spatial == 3 or _may_be_short(op, x) or (op.groups > 1 and not all_fixed(x.shape))


def _may_be_short(op: ConvTranspose, x: Tensor) -> bool:
    least = [size if isinstance(size, int) else 1 for size in x.shape[2:]]
    axes = zip(least, op.stride, op.reach, op.padding, op.output_padding, strict=True)
    return any(
        (size - 1) * step + reach - 2 * padding + extra < step
        for size, step, reach, padding, extra in axes
    )
