"""Steering round a TensorRT-RTX fault: convolutions that differ only in their kernels' size.

When it compiles for a run-time shape, it may give both the code of one. Which, if either, goes
wrong changes from one shape or load to the next. Spare rows make their shapes differ.
"""

from collections import defaultdict
from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.spec import Precision
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.convolution import Conv


def avoid_unsafe_twins(graph: Graph, precision: Precision) -> Graph:
    kernels: dict[tuple[object, ...], list[tuple[int, ...]]] = defaultdict(list)

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op, shape = node.op, node.specs[0].shape
        if not isinstance(op, Conv) or all_fixed(shape) or max(op.weight.shape[2:]) == 1:
            return None
        if op.groups == 1 and (node.precision or precision) != "fp32":
            return None
        seen, kernel = kernels[op.weight.shape[:2], op.groups, op.stride], op.weight.shape[2:]
        seen += [kernel] * (kernel not in seen)
        if not (spare := seen.index(kernel)):
            return None
        margins = (0, 0) * (op.spatial - 1) + (0, spare * op.stride[0])
        return apply(op, ops.pad(inputs[0], margins))[:, :, :-spare]

    return rewrite_where(graph, visit)
