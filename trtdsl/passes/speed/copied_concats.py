"""A concat of channels is one copy, so that the convolutions before it keep their activations.

TensorRT-RTX would have each part written in place, by an activation kernel of its own. It doesn't
if a part is a slice.
"""

from trtdsl import ops
from trtdsl.graph.tensor import node_of
from trtdsl.ops.joining import Cat
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Cat))
def copied_concats(cat: Match[Cat]) -> Replacement:
    first, *others = cat.inputs
    if first.ndim != 4 or cat.op.dim % 4 != 1 or first.shape[1] % 16 != 0:
        return None
    if not {node_of(x).op.kind for x in cat.inputs} <= {"silu", "add", "max_pool2d"}:
        return None
    return ops.cat([*first.chunk(2, 1), *others], 1)
