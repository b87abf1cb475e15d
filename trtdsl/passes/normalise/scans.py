"""A running sum from gathers, for the releases that have no layer for it."""

from trtdsl.graph.scope import scope
from trtdsl.ops.scans import CumSum, scan
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(CumSum))
def sum_in_steps(layer: Match[CumSum]) -> Replacement:
    with scope(precision="fp32"):
        return scan(layer.x, layer.op.dim, "sum")
