"""Graph in, equal graph out: normalised, made faster, and kept clear of TensorRT's faults."""

from trtdsl.graph.graph import Graph, without_collecting
from trtdsl.ops.quantisation import Quantize
from trtdsl.passes.normalise.expand import expand
from trtdsl.passes.normalise.fold_batch_norm import fold_batch_norm
from trtdsl.passes.normalise.fold_padding import fold_padding
from trtdsl.passes.normalise.plain_forms import without_kernels
from trtdsl.passes.normalise.plugin_choice import choose_plugin_forms
from trtdsl.passes.normalise.repeated_quantize import drop_repeated_quantize
from trtdsl.passes.normalise.scans import sum_in_steps
from trtdsl.passes.normalise.sink_transposes import is_channels_last, sink_transposes
from trtdsl.passes.speed import SPEEDUPS, STAGING
from trtdsl.passes.target import Target
from trtdsl.passes.workarounds import apply_workarounds
from trtdsl.passes.workarounds.barriers import keep_layers_apart


@without_collecting()
def prepare(graph: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph as TensorRT is to get it, and the optional rewrites that changed it."""
    graph = choose_plugin_forms(without_kernels(graph), target.capabilities.plugins)
    graph = sink_transposes(graph) if is_channels_last(graph) else graph
    graph = fold_batch_norm(fold_padding(graph))
    graph, fired = _sped_up(graph, set(target.speedups) - set(STAGING))
    graph = expand(keep_layers_apart(graph) if target.is_cautious else graph)
    graph = graph if target.capabilities.cumulative else expand(sum_in_steps(graph))
    return apply_workarounds(drop_repeated_quantize(graph), target), fired


@without_collecting()
def add_kernels(graph: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The same for the rewrites that bring kernels of our own, which hold maps in FP16."""
    return _sped_up(graph, set(target.speedups) & set(STAGING * (target.precision == "fp16")))


def _sped_up(graph: Graph, names: set[str]) -> tuple[Graph, list[str]]:
    fired = []
    for name, speedup in SPEEDUPS.items() if not is_quantised(graph) else ():
        if name in names and (faster := speedup(graph)) is not graph:
            graph = faster
            fired.append(name)
    return graph, fired


def is_quantised(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize) for node in graph.layers)
