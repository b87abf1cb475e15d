"""The best few of a long row are sought in its parts first, as a row gets one block of threads."""

from trtdsl import ops
from trtdsl.graph.apply import apply_many
from trtdsl.graph.spec import FLOATS
from trtdsl.ops.reduction import TopK
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_LONG = 4096


@rule(Pattern(TopK))
def grouped_topk(top: Match[TopK]) -> Replacement:
    op, x = top.op, top.x
    length, k = x.shape[op.dim], op.k
    if not (isinstance(length, int) and isinstance(k, int)) or x.dtype not in FLOATS:
        return None
    if k == 1 or length < _LONG or op.dim % x.ndim != x.ndim - 1:
        return None
    # Of the counts that at least halve the work, the one that saves the most.
    work = {n: length // n + n * k for n in range(2, length // k) if length % n == 0}
    count = min(work, key=work.__getitem__, default=0)
    if not count or 2 * work[count] > length:
        return None
    last, size = op.with_arguments(dim=-1), length // count
    values, places = apply_many(last, x.reshape(*x.shape[:-1], count, size))
    places = places + ops.arange(count)[:, None] * size
    best, chosen = apply_many(last, values.flatten(-2))
    return best, ops.gather(places.flatten(-2), -1, chosen)
