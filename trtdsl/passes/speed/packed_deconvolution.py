"""A transposed convolution of stride 2 as a convolution that makes each 2×2 block at once."""

from trtdsl.graph.apply import apply
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import unpack
from trtdsl.passes.sub_pixels import as_convolution


@rule(Pattern(ConvTranspose))
def packed_deconvolution(layer: Match[ConvTranspose]) -> Replacement:
    if (layer.op.stride, layer.op.groups) != ((2, 2), 1):
        return None
    conv, excess = as_convolution(layer.op)
    return None if any(excess) else unpack(apply(conv, layer.x))
