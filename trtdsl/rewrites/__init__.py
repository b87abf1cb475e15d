"""Graph in, equal and faster graph out."""

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import Precision
from trtdsl.ops.quantisation import Quantize
from trtdsl.rewrites.add_before_upsampling import add_before_upsampling
from trtdsl.rewrites.compared_classes import compared_classes
from trtdsl.rewrites.conv_before_upsampling import (
    conv_before_upsampling,
    pointwise_before_upsampling,
)
from trtdsl.rewrites.copied_concats import copied_concats
from trtdsl.rewrites.expand import expand
from trtdsl.rewrites.fold_batch_norm import fold_batch_norm
from trtdsl.rewrites.folded_laterals import folded_laterals
from trtdsl.rewrites.merged_groups import merge_small_groups
from trtdsl.rewrites.packed_deconvolution import packed_deconvolution
from trtdsl.rewrites.packed_stem import packed_stem
from trtdsl.rewrites.padded_channels import padded_channels
from trtdsl.rewrites.plugin_choice import choose_plugin_forms
from trtdsl.rewrites.repeated_rounding import drop_repeated_rounding
from trtdsl.rewrites.repeated_sizes import merge_repeated_sizes
from trtdsl.rewrites.sibling_convolutions import sibling_convolutions
from trtdsl.rewrites.sliced_pooling import sliced_pooling
from trtdsl.rewrites.split_convolutions import split_convolutions
from trtdsl.rewrites.stay_packed import stay_packed
from trtdsl.rewrites.uncast_group_norm import uncast_group_norm
from trtdsl.rewrites.unfolded_stem import unfolded_stem
from trtdsl.rewrites.unsafe_additions import avoid_unsafe_additions
from trtdsl.rewrites.unsafe_deconvolutions import avoid_unsafe_deconvolutions
from trtdsl.rewrites.unsafe_padding import avoid_unsafe_padding
from trtdsl.rewrites.unsafe_resizes import avoid_unsafe_resizes
from trtdsl.rewrites.wide_pointwise import wide_pointwise
from trtdsl.rewrites.without_tf32 import without_tf32

SPEEDUPS: dict[str, Callable[[Graph], Graph]] = {
    function.__name__: function
    for function in (
        packed_stem,
        unfolded_stem,
        folded_laterals,
        conv_before_upsampling,
        pointwise_before_upsampling,
        packed_deconvolution,
        stay_packed,
        sliced_pooling,
        compared_classes,
        add_before_upsampling,
        sibling_convolutions,
        split_convolutions,
        padded_channels,
        copied_concats,
        wide_pointwise,
        uncast_group_norm,
    )
}
"""The optional rewrites, in the order they run. Each returns its argument if nothing matches."""


def default_speedups(is_rtx: bool, precision: Precision) -> list[str]:
    """The ones that have paid where they were measured."""
    doubtful = pointwise_before_upsampling, sibling_convolutions, split_convolutions, copied_concats
    usual = [name for name, speedup in SPEEDUPS.items() if speedup not in doubtful]
    return usual if is_rtx and precision != "fp32" else []


@dataclass(frozen=True)
class Target:
    """What a graph is being prepared for."""

    precision: Precision = "fp16"
    speedups: Collection[str] = ()
    is_rtx: bool = True
    emulate_fp32: bool = False
    """Whether TF32 is unwanted, but TensorRT would use it anyway."""


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Graphs have no cycles, and the collector's passes over a deep one would dominate the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collecting()
def prepare(graph: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph as TensorRT is to get it, and the optional rewrites that changed it."""
    graph = fold_batch_norm(choose_plugin_forms(graph, not target.is_rtx))
    fired = []
    for name, speedup in SPEEDUPS.items() if not is_quantised(graph) else ():
        if name in target.speedups and (faster := speedup(graph)) is not graph:
            graph = faster
            fired.append(name)
    graph = drop_repeated_rounding(expand(graph))
    if target.is_rtx:
        graph = expand(avoid_unsafe_deconvolutions(avoid_unsafe_resizes(graph)))
    graph = avoid_unsafe_padding(graph)
    if target.is_rtx:
        graph = merge_repeated_sizes(graph)
    if target.emulate_fp32:
        graph = without_tf32(graph, target.precision)
    if target.is_rtx:
        graph = merge_small_groups(graph, target.precision)
        graph = avoid_unsafe_additions(graph, target.precision)
    return graph, fired


def is_quantised(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize) for node in graph.layers)
