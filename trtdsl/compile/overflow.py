"""Finding the layers whose values leave FP16's range, by running the reference on samples."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compile.difference import difference, usual_tolerance
from trtdsl.compile.keys import entry_for
from trtdsl.compile.options import Options
from trtdsl.compile.precision import in_fp32, working_type
from trtdsl.compile.profiles import Profile, envelope
from trtdsl.compile.rounding import evaluate_rounded
from trtdsl.compile.samples import part_before, sample_inputs, small_sizes
from trtdsl.errors import warn
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.size import all_fixed
from trtdsl.graph.spec import show
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.constants import Arange, Constant, SizeValue
from trtdsl.ops.products import MatMul
from trtdsl.ops.reduction import Reduce
from trtdsl.optional import has_torch, torch
from trtdsl.passes.normalise.fold_batch_norm import fold_batch_norm

FP16_MAX, _FP16_MIN = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
_HEADROOM = 4
"""Real data can go further than noise does."""
_SIDE, _VOLUME_SIDE = 64, 32


def layers_for_fp32(graph: Graph, sized: Graph, options: Options) -> list[str]:
    """The names of those that an FP16 engine has to run in FP32. `sized` goes with the profiles."""
    if options.precision != "fp16":
        return []
    names = set(_on_noise(graph, sized, options))
    if options.example and has_torch() and (part := _with_reference(fold_batch_norm(sized))):
        names |= _too_high(part, peaks_of(part, options.example))
    return [node.name for node in sized.layers if node.name in names]


def _on_noise(graph: Graph, sized: Graph, options: Options) -> list[str]:
    shapes = [show(x.shape) for x in sized.inputs.values()]
    entry = entry_for("overflows", graph, options, shapes, has_torch())
    if entry and (saved := entry.read()):
        return list(json.loads(saved))
    folded = fold_batch_norm(sized)
    names = {node.name for node in folded.layers if _is_left_to_fp16(node) and _is_heavy(node)}
    try:
        if has_torch() and (part := _with_reference(folded)):
            names |= _out_of_range(part, envelope(options.profiles), options)
    except Exception as error:  # noise need not suit the network, or a reference of the user's
        warn(f"The network isn't checked for FP16 overflow, as it fails on random input: {error}")
        entry = None
    if entry:
        entry.write(json.dumps(sorted(names)).encode())
    return list(names)


def _with_reference(graph: Graph) -> Graph | None:
    return part_before(graph, lambda node: not node.op.has_reference)


def _too_high(graph: Graph, peaks: Mapping[str, float]) -> set[str]:
    high = [name for name, peak in peaks.items() if peak * _HEADROOM > FP16_MAX]
    return _to_change(makers_and_readers(graph, high))


def peaks_of(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, float]:
    """By name, the greatest finite magnitude among each layer's float32 results."""
    peaks: dict[str, float] = {}

    def watch(node: Node, x: torch.Tensor) -> torch.Tensor:
        if x.dtype == torch.float32:
            peak = float(x.nan_to_num(0, 0, 0).abs_().max())
            peaks[node.name] = max(peak, peaks.get(node.name, 0))
        return x

    evaluate(graph, inputs, watch)
    return peaks


def makers_and_readers(graph: Graph, names: Collection[str]) -> list[Node]:
    """The layers that would hold the results of the named ones in FP16."""
    return [
        node
        for node in graph.layers
        if node.inputs
        and working_type(node, "fp16") == "float16"
        and any(each.name in names for each in (node, *map(node_of, node.inputs)))
    ]


def _out_of_range(graph: Graph, whole: Profile, options: Options) -> set[str]:
    side = _VOLUME_SIDE if any(x.ndim > 4 for x in graph.inputs.values()) else _SIDE
    sizes = small_sizes(graph, whole, 1, side)
    inputs = sample_inputs(small := specialise(graph, sizes))
    peaks = peaks_of(small, inputs)
    names = _too_high(graph, peaks | _at_the_largest_sizes(graph, whole, sizes, side, peaks))

    # Tiny values are common, and mostly harmless, so they count only if they change the results.
    low = [name for name, peak in peaks.items() if 0 < peak < _FP16_MIN]
    if more := _to_change(makers_and_readers(graph, low)) - names:
        exact = {name: to_numpy(x) for name, x in evaluate(small, inputs).items()}

        def error(kept: set[str]) -> float:
            results, _ = evaluate_rounded(in_fp32(small, kept), inputs, "fp16")
            return max(difference(results[name], exact[name]) for name in exact)

        if error(names) > max(usual_tolerance(graph, options), 2 * error(names | more)):
            names |= more
    return names


def _at_the_largest_sizes(
    graph: Graph, whole: Profile, sizes: Mapping[str, int], side: int, peaks: Mapping[str, float]
) -> dict[str, float]:
    """The peaks that grow with a power of the sizes, which a second run tells."""
    growing = graph.downstream(_grows)
    if not growing or (larger := small_sizes(graph, whole, 2, 2 * side)) == sizes:
        return {}
    later = peaks_of(sized := specialise(graph, larger), sample_inputs(sized))
    step = max(larger[name] / sizes[name] for name in sizes)
    rest = max(whole.max[name] / larger[name] for name in sizes)
    found = {}
    for name in (node.name for node in growing if peaks.get(node.name) and later[node.name]):
        power = round(math.log(later[name] / peaks[name], step)) if step > 1 else 0
        found[name] = max(peaks[name], later[name] * rest ** min(max(power, 0), 4))
    return found


def _grows(node: Node) -> bool:
    """Whether it turns a run-time size into a value, or adds up along one."""
    op = node.op
    if isinstance(op, Reduce):
        summed = tuple(node.inputs[0].shape[dim] for dim in op.dim)
        return op.function in ("sum", "prod") and not all_fixed(summed)
    if isinstance(op, MatMul):
        return not all_fixed(node.inputs[0].shape[-1:])
    return isinstance(op, SizeValue | Arange)


def _is_heavy(node: Node) -> bool:
    """Whether it has a weight that FP16 can't hold."""
    arrays = node.op.arrays.values()
    return any(max(float(x.max()), -float(x.min())) > FP16_MAX for x in arrays if x.size)


def _is_left_to_fp16(node: Node) -> bool:
    is_free = node.precision is None and not isinstance(node.op, Constant)
    return is_free and working_type(node, "fp16") == "float16"


def _to_change(nodes: Iterable[Node]) -> set[str]:
    return {node.name for node in nodes if _is_left_to_fp16(node)}
