"""A wide 1×1 convolution stays a convolution.

TensorRT-RTX would make it a matrix product, with a copy on either side. It doesn't if there is a
dilation, which means nothing to a 1×1 kernel.
"""

from trtdsl.graph.op import Op
from trtdsl.graph.size import all_fixed
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import count_pixels, is_plain_conv

_LEAST_PIXELS = 3000
"""With fewer at a fixed size, the matrix product is faster, copies and all."""


def becomes_a_product(op: Op) -> bool:
    return is_plain_conv(op) and op.is_pointwise and min(op.weight.shape[:2]) >= 256


def kept_a_convolution(conv: Match[Conv]) -> Replacement:
    return conv.with_op(conv.op.with_arguments(dilation=(2, 2)))


@rule(Pattern(becomes_a_product))
def wide_pointwise(conv: Match[Conv]) -> Replacement:
    pixels = count_pixels(conv.shape)
    pays = not all_fixed(conv.shape[2:]) or (isinstance(pixels, int) and pixels >= _LEAST_PIXELS)
    return kept_a_convolution(conv) if pays else None
