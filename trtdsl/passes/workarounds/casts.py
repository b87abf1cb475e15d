"""A workaround for a TensorRT-RTX fault: a cast of floats to bool spoils what is fused with it."""

from trtdsl import ops
from trtdsl.graph.spec import FLOATS
from trtdsl.ops.promotion import Cast
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Cast))
def compare_with_zero(cast: Match[Cast]) -> Replacement:
    return ~ops.eq(cast.x, 0) if cast.op.dtype == "bool" and cast.x.dtype in FLOATS else None
