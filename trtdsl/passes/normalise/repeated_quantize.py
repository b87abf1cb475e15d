"""Two quantize layers that meet, as where padding turns out to be empty, become one."""

from trtdsl.ops.quantisation import Quantize
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Quantize, Pattern(Quantize, shared=True)))
def drop_repeated_quantize(second: Match[Quantize], first: Match[Quantize]) -> Replacement:
    return second.x if first.op.scale == second.op.scale else None
