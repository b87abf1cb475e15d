"""Workarounds for TensorRT-RTX's faults with resizes, by gathers that give the same result.

A nearest resize is cut short beside one that shrinks the same tensor. And a run-time size that
takes a subtraction to work out can be refused as negative.
"""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import Call, Size, Symbolic, bounds
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.resampling import Resampling


def avoid_unsafe_resizes(graph: Graph) -> Graph:
    resizes = [node for node in graph.layers if isinstance(node.op, Resampling)]
    shrinking = [node for node in resizes if _may_shrink(node)]

    def is_unsafe(node: Node, op: Resampling) -> bool:
        beside = any(other is not node and other.inputs == node.inputs for other in shrinking)
        return (beside and op.mode.startswith("nearest")) or any(
            map(_subtracts, node.specs[0].shape)
        )

    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op = node.op
        return op.by_taps(*inputs) if isinstance(op, Resampling) and is_unsafe(node, op) else None

    return rewrite_where(graph, visit)


def _may_shrink(node: Node) -> bool:
    sizes = zip(node.inputs[0].shape, node.specs[0].shape, strict=True)
    return any(bounds(new - old)[0] < 0 for old, new in sizes)


def _subtracts(size: Size) -> bool:
    terms = size.terms if isinstance(size, Symbolic) else ()
    calls = [factor for factors, _ in terms for factor in factors if isinstance(factor, Call)]
    return any(factors and coefficient < 0 for factors, coefficient in terms) or any(
        call.function == "scale" or _subtracts(call.left) or _subtracts(call.right)
        for call in calls
    )
