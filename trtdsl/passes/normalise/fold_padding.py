"""Zero padding before a convolution becomes its own, as TensorFlow's models spell it apart."""

from trtdsl.graph.replay import redo
from trtdsl.ops.convolution import Conv
from trtdsl.ops.padding import Pad
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Conv, Pattern(Pad)))
def fold_padding(conv: Match[Conv], pad: Match[Pad]) -> Replacement:
    if pad.op.mode != "constant" or pad.op.value != 0 or any(map(any, conv.op.margins)):
        return None
    margins = pad.op.margins(len(pad.shape))
    for pair, reach in zip(margins, (1, 1, *conv.op.reach), strict=True):
        if not all(isinstance(margin, int) and 0 <= margin < reach for margin in pair):
            return None
    padding = tuple(pair[0] if pair[0] == pair[1] else pair for pair in margins[2:])
    return redo(conv.node, [pad.x], op=conv.op.with_arguments(padding=padding))
