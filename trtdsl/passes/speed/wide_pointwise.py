"""A wide 1×1 convolution stays a convolution.

TensorRT-RTX would make it a matrix product, with a copy on either side. It doesn't if there is a
dilation, which means nothing to a 1×1 kernel.
"""

from trtdsl.graph.size import all_fixed
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import count_pixels, is_plain_conv

_LEAST_PIXELS = 3000
"""With fewer at a fixed size, the matrix product is faster, copies and all."""


@rule(Pattern(is_plain_conv))
def wide_pointwise(conv: Match[Conv]) -> Replacement:
    pixels = count_pixels(conv.shape)
    varies = not all_fixed(conv.shape[2:])
    is_wide = conv.op.is_pointwise and min(conv.op.weight.shape[:2]) >= 256
    pays = is_wide and (varies or (isinstance(pixels, int) and pixels >= _LEAST_PIXELS))
    return conv.with_op(conv.op.with_arguments(dilation=(2, 2))) if pays else None
