"""A workaround for a TensorRT-RTX fault: a kernel can just overfill its shared memory.

That of a norm or a softmax, written out or not, holds one or two FP32 copies of the row that it
reduces. Where the row's length is fixed, there is no range to widen.
"""

from collections.abc import Iterable

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size, all_fixed, product
from trtdsl.ops.activation import Softmax
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, LayerNorm, written_out
from trtdsl.ops.reduction import Reduce
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.normalise.expand import expand
from trtdsl.passes.workarounds.barriers import through_memory

_AT_RISK = range(47 * 1024 - 512, 48 * 1024)
"""Bytes of those copies. The kernel needs a few hundred more."""


def avoid_cached_rows(graph: Graph) -> Graph:
    """Such a row's statistics go through memory, so that no kernel keeps the row."""
    plain = _write_out_softmax(_write_out_norm(graph))
    return graph if (apart := _reduce_apart(plain)) is graph else expand(apart)


def _is_at_risk(sizes: Iterable[Size], groups: int = 1) -> bool:
    length = product(tuple(sizes))
    return all_fixed([length]) and any(4 * n * int(length) // groups in _AT_RISK for n in (1, 2))


@rule(Pattern(InstanceNorm | GroupNorm | LayerNorm))
def _write_out_norm(norm: Match[InstanceNorm | GroupNorm | LayerNorm]) -> Replacement:
    op, x = norm.op, norm.x
    if isinstance(op, LayerNorm):
        kept, groups = x.ndim - len(op.normalized_shape), 1
    else:
        kept, groups = (1, op.num_groups) if isinstance(op, GroupNorm) else (2, 1)
    if not _is_at_risk(x.shape[kept:], groups):
        return None
    return written_out(op, x, 1, (-1, int(product(x.shape[kept:])) // groups))


@rule(Pattern(Softmax))
def _write_out_softmax(softmax: Match[Softmax]) -> Replacement:
    x, dim = softmax.x, softmax.op.dim
    if not _is_at_risk([x.shape[dim]]):
        return None
    with scope(precision="fp32"):
        wide = x.to("float32")
        y = ops.exp(wide - wide.amax(dim, keepdim=True))
        return (y / y.sum(dim, keepdim=True)).to(x.dtype)


@rule(Pattern(Reduce))
def _reduce_apart(layer: Match[Reduce]) -> Replacement:
    if not _is_at_risk(layer.x.shape[dim] for dim in layer.op.dim):
        return None
    return [through_memory(y) for y in layer.with_op(layer.op)]
