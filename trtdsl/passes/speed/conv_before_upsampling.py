"""A convolution after a nearest ×2 reads the small map instead, so the large one is never made."""

from trtdsl import ops
from trtdsl.graph.apply import apply
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.convolution import Conv
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed import packing


@rule(Pattern(packing.is_plain_conv))
def conv_before_upsampling(conv: Match[Conv]) -> Replacement:
    """For 3×3 and other kernels that mix pixels."""
    is_narrow = len(conv.op.weight) <= packing.NARROW
    return _on_small_maps(conv, packed=is_narrow) if max(conv.op.reach) > 1 else None


@rule(Pattern(packing.is_plain_conv))
def narrow_before_upsampling(conv: Match[Conv]) -> Replacement:
    """Only those that are narrow enough to stay packed, so that there is nothing to unpack yet."""
    is_narrow = len(conv.op.weight) <= packing.NARROW
    return _on_small_maps(conv, packed=True) if is_narrow and max(conv.op.reach) > 1 else None


@rule(Pattern(packing.is_plain_conv))
def pointwise_before_upsampling(conv: Match[Conv]) -> Replacement:
    """For 1×1 kernels, as in YOLO's neck."""
    return _on_small_maps(conv, packed=False) if max(conv.op.reach) == 1 else None


def _on_small_maps(conv: Match[Conv], packed: bool) -> Tensor | None:
    if conv.op.stride[0] != 1 or conv.shape[2:] != conv.x.shape[2:]:
        return None
    parts = packing.pieces(conv.op, conv.x)
    if not any(small_form(x) is not None for _, x in parts):
        return None
    first, *others = (_part(op, x, conv.shape, packed) for op, x in parts)
    total = sum(others, first)
    return packing.unpack(total) if packed else total


def _part(op: Conv, x: Tensor, shape: Shape, packed: bool) -> Tensor:
    if (small := small_form(x)) is None:
        return packing.convolve_blocks(op, x, (1, 2), shape) if packed else apply(op, x)
    if packed:
        return packing.convolve_blocks(op, small, (2, 2), shape, repeated=True)
    if max(op.reach) == 1:
        return ops.interpolate(apply(op, small), scale_factor=2)
    # Blocks that start a pixel early read only 2×2 pixels of the small map, for a 3×3 kernel.
    early = packing.convolve_blocks(op, small, (2, 2), shape, repeated=True, lead=1)
    return packing.unpack(early)[..., 1:-1, 1:-1]


def small_form(x: Tensor) -> Tensor | None:
    """The map that `x` is a nearest ×2 of, if any."""
    node = node_of(x)
    if not isinstance(node.op, Interpolate) or not node.op.mode.startswith("nearest"):
        return None
    (small,) = node.inputs
    doubles = x.shape[2:] == tuple(2 * size for size in small.shape[2:])
    return small if doubles and set(node.op.given_scales() or [2]) == {2} else None
