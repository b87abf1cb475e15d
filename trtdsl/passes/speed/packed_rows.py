"""A narrow convolution before a kernel makes two pixels of a row at once, as twice the channels.

That fills the tensor cores for a third more arithmetic. With the channels last, it moves nothing.
"""

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.ops.convolution import Conv
from trtdsl.passes.handover import HandOn, hand_on
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_WIDTH = 32


@rule(Pattern(HandOn, Pattern(Conv)))
def packed_rows(handed: Match[HandOn], conv: Match[Conv]) -> Replacement:
    op, (outputs, inputs, *kernel) = conv.op, conv.op.weight.shape
    is_usual = (op.groups, op.stride[-1], op.dilation[-1], handed.op.run) == (1, 1, 1, 1)
    if not is_usual or outputs != _WIDTH or inputs < _WIDTH or kernel[-1] == 1:
        return None
    if conv.shape[-1] % 2 != 0:
        return None
    whole = [(0, 0)] * (op.weight.ndim - 1)
    doubled = op.with_arguments(
        weight=np.concatenate([np.pad(op.weight, [*whole, (n, 1 - n)]) for n in (0, 1)]),
        bias=None if op.bias is None else np.tile(op.bias, 2),
        stride=(*op.stride[:-1], 2),
        padding=op.margins,
    )
    return hand_on(apply(doubled, conv.x), 2)
