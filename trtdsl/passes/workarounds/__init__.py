"""The passes that avoid TensorRT's faults. Each runs for the releases that have its fault."""

from collections.abc import Callable

from trtdsl.backend.capabilities import Fault
from trtdsl.graph.graph import Graph
from trtdsl.passes.normalise.expand import expand
from trtdsl.passes.target import Target
from trtdsl.passes.workarounds.additions import avoid_unsafe_additions
from trtdsl.passes.workarounds.attention import unfuse_odd_attention
from trtdsl.passes.workarounds.cached_rows import avoid_cached_rows
from trtdsl.passes.workarounds.casts import compare_with_zero
from trtdsl.passes.workarounds.deconvolutions import avoid_unsafe_deconvolutions
from trtdsl.passes.workarounds.flattened_maps import avoid_flattened_broadcasts
from trtdsl.passes.workarounds.grid_samples import unfuse_grid_samples
from trtdsl.passes.workarounds.group_norms import avoid_unsafe_group_norms
from trtdsl.passes.workarounds.idle_permutes import reshape_idle_permutes
from trtdsl.passes.workarounds.idle_pooling import slice_idle_pooling
from trtdsl.passes.workarounds.idle_views import copy_idle_views
from trtdsl.passes.workarounds.infinities import gather_infinities
from trtdsl.passes.workarounds.merged_groups import merge_small_groups
from trtdsl.passes.workarounds.nested_taps import part_nested_taps
from trtdsl.passes.workarounds.padding import avoid_unsafe_padding
from trtdsl.passes.workarounds.reductions import avoid_unsafe_reductions
from trtdsl.passes.workarounds.repeated_sizes import merge_repeated_sizes
from trtdsl.passes.workarounds.resizes import avoid_unsafe_resizes
from trtdsl.passes.workarounds.squeezed_broadcasts import copy_before_two_broadcasts
from trtdsl.passes.workarounds.unbatched_products import batch_all_products
from trtdsl.passes.workarounds.without_tf32 import without_tf32
from trtdsl.passes.workarounds.written_norms import write_out_volume_norms

_WORKAROUNDS: dict[Fault, Callable[[Graph, Target], Graph]] = {
    Fault.IDLE_POOLING: lambda graph, _: expand(slice_idle_pooling(graph)),
    Fault.RESIZE: lambda graph, target: expand(avoid_unsafe_resizes(graph, target)),
    Fault.NESTED_TAPS: lambda graph, _: expand(part_nested_taps(graph)),
    Fault.SHARED_GRID_SAMPLE: lambda graph, _: unfuse_grid_samples(graph),
    Fault.DECONVOLUTION | Fault.BF16_DECONVOLUTION: lambda graph, target: expand(
        avoid_unsafe_deconvolutions(graph, target)
    ),
    Fault.PADDING_INTO_CONCAT: lambda graph, _: avoid_unsafe_padding(graph),
    Fault.SHARED_MEMORY: lambda graph, _: avoid_cached_rows(graph),
    Fault.CHANNELS_FIRST_GROUP_NORM: lambda graph, _: expand(avoid_unsafe_group_norms(graph)),
    Fault.VOLUME_NORM: lambda graph, _: expand(write_out_volume_norms(graph)),
    Fault.FUSED_REDUCTION: lambda graph, _: avoid_unsafe_reductions(graph),
    Fault.ODD_ATTENTION: lambda graph, _: unfuse_odd_attention(graph),
    Fault.IDLE_PERMUTE: lambda graph, _: reshape_idle_permutes(graph),
    Fault.IDLE_VIEW: lambda graph, _: copy_idle_views(graph),
    Fault.CAST_TO_BOOL: lambda graph, _: compare_with_zero(graph),
    Fault.REPEATED_SIZE_CAST: lambda graph, _: merge_repeated_sizes(graph),
    Fault.IGNORED_TF32_FLAG: without_tf32,
    Fault.UNBATCHED_PRODUCT: batch_all_products,
    Fault.KERNEL_REUSE: merge_small_groups,
    Fault.FLATTENED_BROADCAST: lambda graph, _: avoid_flattened_broadcasts(graph),
    Fault.SQUEEZED_BROADCAST: lambda graph, _: copy_before_two_broadcasts(graph),
    Fault.FUSED_FP32_ADDITION: avoid_unsafe_additions,
    Fault.INFINITE_CONSTANT: lambda graph, _: gather_infinities(graph),
}
"""In the order they run."""


def apply_workarounds(graph: Graph, target: Target) -> Graph:
    for fault, workaround in _WORKAROUNDS.items():
        if fault & target.capabilities.faults:
            graph = workaround(graph, target)
    return graph
