"""The best of a few maps by comparisons, which fuse with their neighbours as top-k does not."""

from trtdsl import ops
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.reduction import TopK
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_MOST_CLASSES = 24


@rule(Pattern(TopK))
def compared_classes(top: Match[TopK]) -> Replacement:
    x, dim = top.x, top.op.dim % top.x.ndim
    is_few = isinstance(count := x.shape[dim], int) and 1 < count <= _MOST_CLASSES
    if (
        top.op.k != 1
        or not top.op.largest
        or not is_few
        or dim >= x.ndim - 2
        or x.dtype not in FLOATS
    ):
        return None
    best, *others = ops.split(x, 1, dim)
    label: Tensor | float = 0.0
    for index, other in enumerate(others, 1):
        label, best = ops.where(other > best, float(index), label), ops.maximum(best, other)
    assert isinstance(label, Tensor)
    return best, label.to("int64")
