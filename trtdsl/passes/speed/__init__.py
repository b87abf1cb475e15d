"""The optional passes that make an engine faster. Users know them as rewrites."""

from trtdsl.backend.capabilities import Capabilities
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed
from trtdsl.graph.spec import Precision
from trtdsl.ops.convolution import Filter
from trtdsl.passes.match import Pass
from trtdsl.passes.speed.add_before_upsampling import add_before_upsampling
from trtdsl.passes.speed.compared_classes import compared_classes
from trtdsl.passes.speed.conv_before_upsampling import (
    conv_before_upsampling,
    narrow_before_upsampling,
    pointwise_before_upsampling,
)
from trtdsl.passes.speed.copied_concats import copied_concats
from trtdsl.passes.speed.folded_laterals import folded_laterals
from trtdsl.passes.speed.grouped_topk import grouped_topk
from trtdsl.passes.speed.multiplied_pooling import multiplied_pooling
from trtdsl.passes.speed.norm_kernels import norm_kernels
from trtdsl.passes.speed.packed_deconvolution import packed_deconvolution
from trtdsl.passes.speed.packed_rows import packed_rows
from trtdsl.passes.speed.packed_stem import packed_stem
from trtdsl.passes.speed.padded_channels import padded_channels
from trtdsl.passes.speed.padded_stem import padded_stem
from trtdsl.passes.speed.sibling_convolutions import sibling_convolutions
from trtdsl.passes.speed.sliced_pooling import sliced_pooling
from trtdsl.passes.speed.split_convolutions import split_convolutions
from trtdsl.passes.speed.stay_packed import stay_packed
from trtdsl.passes.speed.uncast_group_norm import uncast_group_norm
from trtdsl.passes.speed.unfolded_stem import unfolded_stem
from trtdsl.passes.speed.unfused_norms import unfused_norms
from trtdsl.passes.speed.ungrouped_convolutions import ungrouped_convolutions
from trtdsl.passes.speed.wide_pointwise import wide_pointwise

SPEEDUPS: dict[str, Pass] = {
    function.__name__: function
    for function in (
        norm_kernels,
        packed_rows,
        ungrouped_convolutions,
        packed_stem,
        padded_stem,
        unfolded_stem,
        folded_laterals,
        narrow_before_upsampling,
        conv_before_upsampling,
        pointwise_before_upsampling,
        packed_deconvolution,
        stay_packed,
        sliced_pooling,
        multiplied_pooling,
        compared_classes,
        grouped_topk,
        add_before_upsampling,
        sibling_convolutions,
        split_convolutions,
        padded_channels,
        copied_concats,
        wide_pointwise,
        uncast_group_norm,
        unfused_norms,
    )
}
"""In the order they run. Each returns its argument if nothing matches."""

STAGING = norm_kernels.__name__, packed_rows.__name__
"""Those that add kernels, so run before a graph is cut into stages. A plain plan does without."""

_UNUSUAL = narrow_before_upsampling, pointwise_before_upsampling, sibling_convolutions
_FOR_FIXED_MAPS = packed_stem, padded_channels, copied_concats
_FOR_DYNAMIC_MAPS = ungrouped_convolutions, split_convolutions
_WITHOUT_FUSED_PACKING = narrow_before_upsampling, stay_packed, add_before_upsampling


def default_speedups(capabilities: Capabilities, precision: Precision, graph: Graph) -> list[str]:
    """The ones that have paid where they were measured.

    That depends on whether the maps that the convolutions make have run-time sizes.
    """
    maps = [node.specs[0].shape[2:] for node in graph.layers if isinstance(node.op, Filter)]
    are_fixed = all(map(all_fixed, maps))
    if precision == "fp32":
        return []
    if not capabilities.fuses_packing:
        return [speedup.__name__ for speedup in _WITHOUT_FUSED_PACKING if are_fixed]
    unfit = _FOR_DYNAMIC_MAPS if are_fixed else _FOR_FIXED_MAPS
    return [name for name, speedup in SPEEDUPS.items() if speedup not in (*_UNUSUAL, *unfit)]
