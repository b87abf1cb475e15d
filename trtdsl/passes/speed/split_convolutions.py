"""A convolution whose channels are split afterwards becomes one for each part, with no copy."""

import numpy as np

from trtdsl.graph.replay import redo
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.ops.joining import Split
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import is_plain_conv


@rule(Pattern(Split, Pattern(Activation, Pattern(is_plain_conv, shared=True))))
def split_convolutions(
    split: Match[Split], act: Match[Activation], conv: Match[Conv]
) -> Replacement:
    if split.op.dim % split.x.ndim != 1 or any(size % 8 != 0 for size in split.op.sizes):
        return None
    edges = np.cumsum([0, *split.op.sizes])
    parts: list[Tensor] = []
    for rows in map(slice, edges, edges[1:]):
        arrays = {role: np.asarray(array[rows]) for role, array in conv.op.arrays.items()}
        parts += redo(act.node, conv.with_op(conv.op.with_arguments(**arrays)))
    return parts
