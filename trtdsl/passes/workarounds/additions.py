"""A workaround for a TensorRT-RTX fault: an FP32 convolution that is fused with an addition.

Its results can be wrong, and vary from call to call. That takes a kernel for one fixed size, which
a 1×1 convolution gets even where sizes vary. A sum over a stack isn't fused.
"""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.convolution import Filter
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.target import Target


def avoid_unsafe_additions(graph: Graph, target: Target) -> Graph:
    def is_at_risk(node: Node) -> bool:
        op, spec = node.op, node.specs[0]
        is_fp32 = (node.precision or target.precision) == "fp32" and spec.dtype == "float32"
        return is_fp32 and isinstance(op, Filter) and (op.is_pointwise or all_fixed(spec.shape[2:]))

    @rule(Pattern("add"))
    def unfuse(add: Match[Op]) -> Replacement:
        if not any(is_at_risk(node_of(x)) for x in add.inputs):
            return None
        first, second = ([size == 1 for size in x.shape] for x in add.inputs)
        return unfused_sum(add.inputs) if first == second else None  # a bias, say, is safe

    return unfuse(graph)


def unfused_sum(terms: Sequence[Tensor]) -> Tensor:
    return ops.stack(terms).sum(0)
