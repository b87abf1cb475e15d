"""Workarounds for faults with transposed convolutions.

No TensorRT has a kernel for BF16. TensorRT-RTX has none for some in 3D, or for those whose result
is shorter than their stride, and can lack one where it fuses them with a broadcast over the map.
A grouped one can lack a kernel too, and where sizes vary, can crash the process.
"""

from trtdsl.backend.capabilities import Fault
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.sub_pixels import by_sub_pixels
from trtdsl.passes.target import Target
from trtdsl.passes.workarounds.fusion import before_broadcasts


def avoid_unsafe_deconvolutions(graph: Graph, target: Target) -> Graph:
    fused = before_broadcasts(graph, _is_part_of_a_map)

    @rule(Pattern(ConvTranspose))
    def convolve(layer: Match[ConvTranspose]) -> Replacement:
        op, x = layer.op, layer.x
        precision = layer.node.precision or target.precision
        is_bf16 = x.dtype == "bfloat16" or (x.dtype, precision) == ("float32", "bf16")
        is_at_risk = op.spatial == 3 or op.groups > 1 or _may_be_short(op, x) or layer.node in fused
        is_at_risk &= Fault.DECONVOLUTION in target.capabilities.faults
        return by_sub_pixels(op, x) if is_bf16 or is_at_risk or target.is_cautious else None

    return convolve(graph)


def _is_part_of_a_map(part: Shape, whole: Shape) -> bool:
    return part != whole and any(size != 1 for size in part[2:])


def _may_be_short(op: ConvTranspose, x: Tensor) -> bool:
    least = [size if isinstance(size, int) else 1 for size in x.shape[2:]]
    axes = zip(least, op.stride, op.reach, op.padding, op.output_padding, strict=True)
    return any(
        (size - 1) * step + reach - 2 * padding + extra < step
        for size, step, reach, padding, extra in axes
    )
