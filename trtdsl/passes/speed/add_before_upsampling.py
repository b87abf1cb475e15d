"""Two maps that are enlarged alike and then added are added first, and enlarged once."""

from trtdsl.graph.apply import apply
from trtdsl.graph.op import Op
from trtdsl.graph.tensor import spec_of
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern("add", Pattern(Interpolate), Pattern(Interpolate)))
def add_before_upsampling(
    _: Match[Op], a: Match[Interpolate], b: Match[Interpolate]
) -> Replacement:
    if a.op.arguments != b.op.arguments or spec_of(a.x) != spec_of(b.x):
        return None
    return apply(a.op, a.x + b.x)
