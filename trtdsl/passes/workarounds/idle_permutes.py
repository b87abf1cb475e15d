"""A workaround for a TensorRT-RTX fault: a build can fail on a permute after a gather.

That takes one that moves only axes of size 1, so a reshape does the same.
"""

from trtdsl.graph.op import Op
from trtdsl.ops.indexing import IndexSelect
from trtdsl.ops.shape import Permute
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Permute, Pattern(IndexSelect, shared=True)))
def reshape_idle_permutes(permute: Match[Permute], _: Match[Op]) -> Replacement:
    x = permute.x
    order = [dim % x.ndim for dim in permute.op.dims if x.shape[dim] != 1]
    return x.reshape(permute.shape) if order == sorted(order) else None
