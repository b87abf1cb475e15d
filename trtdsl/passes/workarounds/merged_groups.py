"""Small groups of a convolution are merged, with zeros between them, where sizes vary.

TensorRT-RTX must use its general kernels there, whose time goes by the number of groups.
"""

import numpy as np

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.target import Target

_WIDTH = 32


def merge_small_groups(graph: Graph, target: Target) -> Graph:
    @rule(Pattern(Conv))
    def merge(conv: Match[Conv]) -> Replacement:
        op = conv.op
        width = max(len(op.weight) // op.groups, op.weight.shape[1])
        has_fast_kernel = width == 1 and (conv.node.precision or target.precision) != "fp32"
        if all_fixed(conv.shape) or has_fast_kernel:
            return None
        count = max((n for n in range(1, _WIDTH // width + 1) if op.groups % n == 0), default=1)
        return conv.with_op(_merged(op, count)) if count > 1 else None

    return merge(graph)


def _merged(op: Conv, count: int) -> Conv:
    """With each `count` groups as the diagonal blocks of one."""
    outputs, inputs, *kernel = op.weight.shape
    rows = np.arange(outputs)
    weight = np.zeros((outputs, count, inputs, *kernel), op.weight.dtype)
    weight[rows, rows // (outputs // op.groups) % count] = op.weight
    return op.with_arguments(weight=weight.reshape(outputs, -1, *kernel), groups=op.groups // count)
