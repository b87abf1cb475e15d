"""A workaround for a TensorRT-RTX fault: three cubic resizes in a row take minutes to build.

It works each out anew for every tap of the next. A convolution that copies its input parts them,
and its dilation keeps it from becoming a matrix product.
"""

import numpy as np

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.convolution import Filter
from trtdsl.ops.resampling import Resampling
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_MOST_IN_A_ROW = 2


def part_cubic_resizes(graph: Graph) -> Graph:
    counts: dict[Node, int] = {}
    parted = set()
    for node in graph.nodes:
        before = [counts[node_of(x)] for x in node.inputs if not isinstance(node.op, Filter)]
        is_cubic = isinstance(node.op, Resampling) and node.op.mode.endswith("cubic")
        counts[node] = max(before, default=0) + is_cubic
        if counts[node] > _MOST_IN_A_ROW:
            counts[node] = 1
            parted.add(node)

    @rule(Pattern(Resampling))
    def part(resize: Match[Resampling]) -> Replacement:
        if resize.node not in parted or not isinstance(channels := resize.shape[1], int):
            return None
        identity = np.eye(channels, dtype=np.float32)[:, :, None, None]
        return redo(resize.node, [ops.conv2d(resize.x, identity, dilation=2)])

    return part(graph)
