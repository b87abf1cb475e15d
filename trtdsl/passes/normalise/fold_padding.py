"""Zero padding becomes that of the layer after it, as TensorFlow's models spell it apart."""

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo
from trtdsl.ops.convolution import Conv
from trtdsl.ops.padding import Pad
from trtdsl.ops.pooling import MaxPool
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def fold_padding(graph: Graph) -> Graph:
    return _into_convolution(_into_pooling(graph))


def _is_zeros(op: Op) -> bool:
    return isinstance(op, Pad) and op.mode == "constant" and op.value == 0


@rule(Pattern(Conv, Pattern(_is_zeros)))
def _into_convolution(conv: Match[Conv], pad: Match[Pad]) -> Replacement:
    if any(map(any, conv.op.margins)):
        return None
    margins = pad.op.margins(len(pad.shape))
    for pair, reach in zip(margins, (1, 1, *conv.op.reach), strict=True):
        if not all(isinstance(margin, int) and 0 <= margin < reach for margin in pair):
            return None
    padding = tuple(pair[0] if pair[0] == pair[1] else pair for pair in margins[2:])
    return redo(conv.node, [pad.x], op=conv.op.with_arguments(padding=padding))


@rule(Pattern(MaxPool, Pattern(_is_zeros, Pattern("relu", shared=True), shared=True)))
def _into_pooling(pool: Match[MaxPool], pad: Match[Pad], _: Match[Op]) -> Replacement:
    """Zeros are never larger than a ReLU's result. A pooling pads both ends alike, so if the
    start has less, the first windows are cut off."""
    op, padding, starts = pool.op, [], []
    if any(op.end_padding) or op.return_indices or max(op.dilation) > 1:
        return None
    axes = pad.op.margins(len(pad.shape)), (1, 1, *op.kernel_size), (1, 1, *op.stride)
    for (before, after), kernel, step in zip(*axes, strict=True):
        if not isinstance(before, int) or not isinstance(after, int):
            return None
        if not 0 <= before <= after <= kernel // 2 or (after - before) % step:
            return None
        padding.append(after)
        starts.append((after - before) // step)
    op = op.with_arguments(padding=tuple(padding[2:]), ceil_mode=False)
    (y,) = redo(pool.node, [pad.x], op=op)
    return y[tuple(slice(start, None) for start in starts)] if any(starts) else y
