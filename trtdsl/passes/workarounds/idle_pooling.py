"""A workaround for a TensorRT-RTX fault: 3D averages of one element have no kernel."""

from trtdsl.ops.pooling import AvgPool
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(AvgPool))
def slice_idle_pooling(pool: Match[AvgPool]) -> Replacement:
    if (op := pool.op).kernel_size != (1, 1, 1):
        return None
    y = pool.x[(..., *(slice(None, None, step) for step in op.stride))]
    return y / op.divisor_override if op.divisor_override else y
