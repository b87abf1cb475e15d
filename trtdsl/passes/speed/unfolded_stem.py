"""A first convolution of stride 1 gets each pixel's neighbours in its row as more channels."""

from collections.abc import Sequence

import numpy as np

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.passes.speed.packing import is_plain_conv, widened


def unfolded_stem(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not is_plain_conv(op := node.op) or op.stride[0] > 1 or op.reach[1] == 1:
            return None
        outputs, channels, rows, columns = op.weight.shape
        if channels > 4 or outputs < 32:
            return None
        x, width = ops.pad(inputs[0], op.margins[1]), node.specs[0].shape[3]
        lefts = range(0, op.reach[1], op.dilation[1])
        x = ops.cat([x[..., left : left + width] for left in lefts], dim=1)
        spare = -channels * columns % 16
        weight = np.moveaxis(op.weight, 3, 1).reshape(outputs, -1, rows, 1)
        return ops.conv2d(
            ops.pad(x, (0, 0, 0, 0, 0, spare)),
            widened(weight, 1, channels * columns + spare),
            op.bias,
            padding=[op.margins[0], 0],
            dilation=op.dilation,
        )

    return rewrite_where(graph, visit)
