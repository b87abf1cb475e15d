"""Workarounds for TensorRT-RTX's faults with resizes, by gathers that give the same result.

A nearest resize is cut short beside one that shrinks the same tensor. And a run-time size that
takes a subtraction to work out can be refused as negative.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Call, Size, Symbolic, bounds
from trtdsl.graph.tensor import Node
from trtdsl.ops.resampling import Resampling
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def avoid_unsafe_resizes(graph: Graph) -> Graph:
    resizes = [node for node in graph.layers if isinstance(node.op, Resampling)]
    shrinking = [node for node in resizes if _may_shrink(node)]

    @rule(Pattern(Resampling))
    def gather(resize: Match[Resampling]) -> Replacement:
        node = resize.node
        beside = any(other is not node and other.inputs == node.inputs for other in shrinking)
        is_cut_short = beside and resize.op.mode.startswith("nearest")
        is_unsafe = is_cut_short or any(map(_subtracts, resize.shape))
        return resize.op.by_taps(resize.x) if is_unsafe else None

    return gather(graph)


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
