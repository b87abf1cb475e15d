"""A map between convolutions gets unused channels, where that gives it faster kernels."""

from collections import defaultdict
from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import count_pixels, is_plain_conv, widened

_STEP = 32
"""The kernels take channels in steps of this, and a part step costs more than a whole one."""
_FEW_PIXELS = 2**16


def padded_channels(graph: Graph) -> Graph:
    return _widen(graph, narrow_too=True)


def rounded_channels(graph: Graph) -> Graph:
    """Only the wide maps. With run-time sizes, widening the narrow ones is a loss."""
    return _widen(graph, narrow_too=False)


def _widen(graph: Graph, narrow_too: bool) -> Graph:
    readers = _convolutions_reading(graph)

    @rule(Pattern(Conv))
    def widen(conv: Match[Conv]) -> Replacement:
        op, node = conv.op, conv.node
        if not isinstance(given := conv.x.shape[1], int):
            return None
        if op.groups > 1:
            if given == op.groups * op.weight.shape[1]:
                return None
            return conv.with_op(_with_outputs(op, given).with_arguments(groups=given))
        may_grow = narrow_too or len(op.weight) > _STEP
        wider = _with_outputs(
            op, _best_width(node, given, readers.get(node.outputs[0], ()) if may_grow else ())
        )
        wider = wider.with_arguments(weight=widened(wider.weight, 1, given))
        return None if wider.weight.shape == op.weight.shape else conv.with_op(wider)

    return widen(graph)


def _convolutions_reading(graph: Graph) -> dict[Tensor, list[Conv]]:
    """For the maps that only convolutions read, after any layers that keep channels apart."""
    reads: dict[Tensor, list[list[Conv]]] = defaultdict(list)
    found = {}
    for node in reversed(graph.layers):
        op, result = node.op, node.outputs[0]
        if len(reads[result]) == graph.uses[result]:
            found[result] = [conv for convs in reads[result] for conv in convs]
        if is_plain_conv(op):
            reads[node.inputs[0]].append([op])
        elif result in found and isinstance(op, Activation):
            reads[node.inputs[0]].append(found[result])
        elif result in found and isinstance(op, Conv) and op.weight.shape[:2] == (op.groups, 1):
            reads[node.inputs[0]].append([op, *found[result]])
    return found


def _best_width(node: Node, inputs: int, readers: Sequence[Conv]) -> int:
    width, pixels = int(node.specs[0].shape[1]), count_pixels(node.specs[0].shape)
    if not readers or not is_plain_conv(node.op):
        return width
    if width > _STEP:
        return width + -width % _STEP
    # A convolution that is narrow on both sides gets a kernel that is slow to start.
    is_narrow = 8 <= inputs <= _STEP and all(
        conv.groups == 1 and len(conv.weight) <= _STEP for conv in readers
    )
    is_cheap = width == _STEP or (isinstance(pixels, int) and pixels <= _FEW_PIXELS)
    return 2 * _STEP if is_narrow and is_cheap else width


def _with_outputs(op: Conv, count: int) -> Conv:
    return op.with_arguments(**{role: widened(a, 0, count) for role, a in op.arrays.items()})
