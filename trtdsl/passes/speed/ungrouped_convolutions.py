"""With run-time sizes, a few small grouped convolutions become plain ones, mostly of zeros.

One that is grouped denies the whole plan the kernels that TensorRT-RTX compiles for each shape.
The plain ones then want their channels in whole steps.
"""

import numpy as np

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import substitute, variables
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import count_pixels
from trtdsl.passes.speed.padded_channels import rounded_channels

_MOST_GROWTH = 1.5
"""Of the arithmetic of all the network's convolutions, and of their weights."""


def ungrouped_convolutions(graph: Graph) -> Graph:
    before, after = np.zeros(2), np.zeros(2)
    for (conv,) in Pattern(Conv).find(graph):
        pixels = count_pixels(conv.shape)
        usual = substitute(pixels, dict.fromkeys(variables(pixels), 512))
        costs = np.array([usual, 1], float) * conv.op.weight.size
        before, after = before + costs, after + costs * conv.op.groups
    pays = any(after > before) and all(after <= _MOST_GROWTH * before)
    return rounded_channels(_ungrouped(graph)) if pays else graph


@rule(Pattern(Conv))
def _ungrouped(conv: Match[Conv]) -> Replacement:
    op, groups = conv.op, conv.op.groups
    if groups == 1:
        return None
    blocks = np.asarray(op.weight).reshape(groups, -1, *op.weight.shape[1:])
    weight = np.zeros((groups, blocks.shape[1], groups, *blocks.shape[2:]), blocks.dtype)
    weight[range(groups), :, range(groups)] = blocks
    weight = weight.reshape(len(op.weight), -1, *op.weight.shape[2:])
    return conv.with_op(op.with_arguments(weight=weight, groups=1))
