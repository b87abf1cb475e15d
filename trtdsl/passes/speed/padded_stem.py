"""A large first kernel of stride 2 reads its image packed at any size, by padding that to even."""

from trtdsl import ops
from trtdsl.graph.size import all_fixed
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed import packing

_LEAST_KERNEL = 7
"""With run-time sizes, packing costs a smaller one more than it gains."""


@rule(Pattern(packing.is_plain_conv))
def padded_stem(conv: Match[Conv]) -> Replacement:
    op, x, shape = conv.op, conv.x, conv.shape
    is_stem = op.weight.shape[1] <= 4 and op.stride[0] == 2 and min(op.reach) >= _LEAST_KERNEL
    halves = [(size + 1) // 2 for size in x.shape[2:]]
    if not is_stem or all_fixed(x.shape[2:]) or list(shape[2:]) != halves:
        return None
    rows, columns = (2 * half - size for half, size in zip(halves, x.shape[2:], strict=True))
    packed = packing.pack(ops.pad(x, (0, columns, 0, rows)), 2)
    packed = ops.pad(packed, (0, 0, 0, 0, 0, -packed.shape[1] % 8))
    return packing.convolve_blocks(op, packed, (2, 1), shape)
