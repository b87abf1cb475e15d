"""A first convolution of stride 1 gets each pixel's neighbours in its row as more channels."""

import numpy as np

from trtdsl import ops
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import is_plain_conv, widened


@rule(Pattern(is_plain_conv))
def unfolded_stem(conv: Match[Conv]) -> Replacement:
    op = conv.op
    outputs, channels, rows, columns = op.weight.shape
    if op.stride[0] > 1 or op.reach[1] == 1 or channels > 4 or outputs < 32:
        return None
    x, width = ops.pad(conv.x, op.margins[1]), conv.shape[3]
    lefts = range(0, op.reach[1], op.dilation[1])
    x = ops.cat([x[..., left : left + width] for left in lefts], dim=1)
    spare = -channels * columns % 16
    weight = np.moveaxis(op.weight, 3, 1).reshape(outputs, -1, rows, 1)
    return ops.conv2d(
        ops.pad(x, (0, 0, 0, 0, 0, spare)),
        widened(weight, 1, channels * columns + spare),
        op.bias,
        padding=[op.margins[0], 0],
        dilation=op.dilation,
    )
