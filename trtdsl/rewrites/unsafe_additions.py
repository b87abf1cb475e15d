"""Steering round a TensorRT-RTX fault: an FP32 convolution that is fused with an addition.

On large maps of a fixed size, its results are wrong and vary. A sum over a stack isn't fused.
"""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.spec import Precision
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.convolution import Filter


def avoid_unsafe_additions(graph: Graph, precision: Precision) -> Graph:
    def is_fp32_filter(node: Node) -> bool:
        is_fp32 = (node.precision or precision) == "fp32" and node.specs[0].dtype == "float32"
        return is_fp32 and isinstance(node.op, Filter)

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if node.op.kind != "add" or inputs[0].shape != inputs[1].shape:
            return None
        is_fused = any(is_fp32_filter(node_of(x)) for x in inputs)
        return unfused_sum(inputs) if is_fused and all_fixed(inputs[0].shape[2:]) else None

    return rewrite_where(graph, visit)


def unfused_sum(terms: Sequence[Tensor]) -> Tensor:
    return ops.stack(terms).sum(0)
