"""Workarounds for TensorRT-RTX's faults with resizes, by gathers that give the same result.

A resize that shrinks a tensor cuts short what it is fused with: a pooling or a nearest resize of
the same data. And a run-time size that takes a subtraction can be refused as negative.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Call, Size, Symbolic, bounds, substitute, variables
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.constants import Constant
from trtdsl.ops.resampling import Resampling
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.target import Target
from trtdsl.passes.workarounds.fusion import is_fusible


def avoid_unsafe_resizes(graph: Graph, target: Target) -> Graph:
    resizes = [node for node in graph.layers if isinstance(node.op, Resampling)]
    shrunk = {node.inputs[0] for node in resizes if _may_shrink(node)}

    @rule(Pattern(Resampling))
    def gather(resize: Match[Resampling]) -> Replacement:
        (x,) = resize.node.inputs
        is_unsafe = (x in shrunk and _is_shared(graph, x)) or any(map(_subtracts, resize.shape))
        return resize.op.by_taps(resize.x) if is_unsafe or target.is_cautious else None

    return gather(graph)


def _is_shared(graph: Graph, x: Tensor) -> bool:
    """Whether it has another reader, or something has that it is worked out from in one kernel."""
    waiting = [x]
    while waiting:
        if graph.uses[x := waiting.pop()] > 1 and not isinstance(node_of(x).op, Constant):
            return True
        waiting += node_of(x).inputs if is_fusible(node_of(x)) else ()
    return False


def _may_shrink(node: Node) -> bool:
    sizes = zip(node.inputs[0].shape, node.specs[0].shape, strict=True)
    return any(_may_be_negative(new - old) for old, new in sizes)


def _may_be_negative(size: Size) -> bool:
    """Bounds can't tell that one level of a pyramid is above the next, so values are tried."""
    if len(names := variables(size)) != 1 or bounds(size)[0] >= 0:
        return bounds(size)[0] < 0
    return any(substitute(size, dict.fromkeys(names, n)) < 0 for n in (*range(1, 130), 2**20))


def _subtracts(size: Size) -> bool:
    terms = size.terms if isinstance(size, Symbolic) else ()
    calls = [factor for factors, _ in terms for factor in factors if isinstance(factor, Call)]
    return any(factors and coefficient < 0 for factors, coefficient in terms) or any(
        call.function == "scale" or _subtracts(call.left) or _subtracts(call.right)
        for call in calls
    )
