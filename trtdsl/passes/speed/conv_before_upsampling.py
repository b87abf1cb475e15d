"""A convolution after a nearest ×2 reads the small map instead, so the large one is never made."""

from collections.abc import Sequence

from trtdsl import ops
from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import rewrite_where
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.convolution import Conv
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.passes.speed import packing


def conv_before_upsampling(graph: Graph) -> Graph:
    """For 3×3 and other kernels that mix pixels."""
    return _rewritten(graph, pointwise=False)


def pointwise_before_upsampling(graph: Graph) -> Graph:
    """For 1×1 kernels, as in YOLO's neck."""
    return _rewritten(graph, pointwise=True)


def _rewritten(graph: Graph, pointwise: bool) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        op, shape = node.op, node.specs[0].shape
        if not packing.is_plain_conv(op) or (max(op.reach) == 1) != pointwise:
            return None
        if op.stride[0] != 1 or shape[2:] != inputs[0].shape[2:]:
            return None
        parts = packing.pieces(op, inputs[0])
        if not any(small_form(x) is not None for _, x in parts):
            return None
        stays_packed = not pointwise and len(op.weight) <= packing.NARROW
        first, *others = (_part(conv, x, shape, stays_packed) for conv, x in parts)
        total = sum(others, first)
        return packing.unpack(total) if stays_packed else total

    return rewrite_where(graph, visit)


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
