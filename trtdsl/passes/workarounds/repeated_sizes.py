"""A workaround for a TensorRT-RTX fault: it can fail on one size that is converted twice."""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.constants import SizeValue
from trtdsl.ops.promotion import Cast
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def merge_repeated_sizes(graph: Graph) -> Graph:
    made: dict[object, Sequence[Tensor]] = {}

    @rule(Pattern(SizeValue | Cast))
    def merge(layer: Match[Op]) -> Replacement:
        if layer.shape:
            return None
        key = *layer.op.arguments.items(), *layer.inputs
        return made.setdefault(key, redo(layer.node, layer.inputs))

    return merge(graph)
