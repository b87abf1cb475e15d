"""Checking a new engine against the reference, because TensorRT can be silently wrong."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compile.options import Options
from trtdsl.compile.plan import build_program
from trtdsl.compile.profiles import Profile
from trtdsl.compile.progress import showing
from trtdsl.compile.samples import evaluate_rounded, sample_inputs
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.graph.binding import named_part
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import FLOATS, show
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.reduction import TopK
from trtdsl.optional import has_torch
from trtdsl.passes import is_quantised
from trtdsl.runtime.cuda import has_gpu
from trtdsl.runtime.executor import Executor

_TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 1e-1}
_POISONS = (0xFF, 0x7B)
_CHUNK = 2**15
"""How many elements are compared at a time, so that they stay in the CPU's cache."""
_ROUNDING_MARGIN = 8
"""How much worse than the simulated rounding an engine's may be: it adds up in FP16 too."""


def can_verify(graph: Graph) -> bool:
    return has_gpu() and has_torch() and all(node.op.has_reference for node in graph.layers)


def verify(executor: Executor, graph: Graph, options: Options) -> None:
    with showing("Checking the engine against PyTorch"):
        for remark in _remarks(executor, graph, options)[:1]:
            warn(remark)
    if trunk := trunk_of(graph):
        with Executor(build_program(trunk, options, {}), options.device) as of_trunk:
            _remarks(of_trunk, trunk, options)  # only its errors concern the user


def trunk_of(graph: Graph) -> Graph | None:
    """Rounding may reorder a ranking, so what leads up to one is checked in another engine."""
    ranked = ranked_layers(graph)
    reads = [x for node in graph.layers if node in ranked for x in node.inputs]
    trunk = [x for x in dict.fromkeys(reads) if node_of(x) not in ranked and x.dtype in FLOATS]
    outputs = {f"{node_of(x).name}:{n}": x for n, x in enumerate(trunk) if node_of(x).inputs}
    return Graph.of(graph.inputs, outputs) if outputs else None


def poisoned_runs(executor: Executor, inputs: Mapping[str, Array]) -> list[dict[str, Array]]:
    """The results from buffers that were filled first. Raises if some of the filling is left."""
    runs = [executor.run_to_host(inputs, poison) for poison in _POISONS]
    for name in runs[0]:
        if count := _unwritten([run[name] for run in runs]):
            what = _on_noise(inputs, name)
            raise TrtDslError(f"{what} has {count:,} elements that were never written. {_FAULT}")
    return runs


def _on_noise(inputs: Mapping[str, Array], output: str) -> str:
    shapes = ", ".join(show(array.shape) for array in inputs.values())
    return f"On random input of {shapes}, the engine's output {output!r}"


def _remarks(executor: Executor, graph: Graph, options: Options) -> list[str]:
    """Raises if the engine is wrong. Returns the differences that rounding explains."""
    sizes = [sizes for profile in options.profiles for sizes in _sizes_to_try(graph, profile)]
    return [
        text for each in sizes for text in _verify_at(executor, specialise(graph, each), options)
    ]


def ranked_layers(graph: Graph) -> set[Node]:
    """The layers that sort, and all that follow from them."""
    return graph.downstream(lambda node: isinstance(node.op, TopK) and node.op.k != 1)


def ranked_outputs(graph: Graph) -> list[str]:
    """The outputs whose values are not compared, as rounding may reorder them."""
    ranked = ranked_layers(graph)
    return [name for name, x in graph.outputs.items() if node_of(x) in ranked]


def coverage(graph: Graph) -> str:
    """What has been shown of an engine that passed `verify`."""
    if not (skipped := ranked_outputs(graph)):
        return "Its results match PyTorch's."
    others = " Its other outputs match PyTorch's." * (len(skipped) < len(graph.outputs))
    return f"What follows a top-k or NMS is not compared with PyTorch: {listing(skipped)}.{others}"


def usual_tolerance(graph: Graph, options: Options) -> float:
    """The relative error that rounding accounts for, in the graph's coarsest precision."""
    kinds: list[str] = [node.precision or options.precision for node in graph.nodes]
    kinds += ["int8"] * is_quantised(graph)
    return max(_TOLERANCES["tf32" if k == "fp32" and options.tf32 else k] for k in kinds)


def difference(result: Array, expected: Array) -> float:
    """The relative L2 error, or for whole numbers the share of them that differ."""
    if result.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "biu":
        return float(np.mean(result != expected))
    errors = sizes = 0.0
    flat = result.reshape(-1), expected.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        a, b = (array[start : start + _CHUNK].astype(np.float64) for array in flat)
        if not (finite := np.isfinite(b)).all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return math.inf
            a, b = a[finite], b[finite]
        errors, sizes = errors + np.square(a - b).sum(), sizes + np.square(b).sum()
    return math.sqrt(errors / max(sizes, 1e-60)) if math.isfinite(errors) else math.inf


def _sizes_to_try(graph: Graph, profile: Profile) -> Iterator[dict[str, int]]:
    """The usual sizes, and small ones that are odd and unequal where the network allows that."""
    yield profile.opt
    sides = [size for x in graph.inputs.values() for size in x.shape if not isinstance(size, int)]
    units = dict(map(named_part, sides))
    awkward: dict[str, int] = {}
    for turn, (name, (low, high)) in enumerate(profile.bounds.items()):
        sizes = workable_sizes(name, graph.conditions, awkward)
        growth = 1 if high * units[name] <= 32 else max((49 + 22 * turn) // units[name], turn + 1)
        wanted = min(low + growth, high)
        awkward[name] = int(max([low, *sizes[sizes <= wanted][-1:]]))
    if awkward != profile.opt:
        try:
            specialise(graph, awkward)
        except TrtDslError:  # the sizes depend on each other
            awkward = profile.min
        yield awkward


def _verify_at(executor: Executor, graph: Graph, options: Options) -> Iterator[str]:
    inputs = sample_inputs(graph)
    runs = poisoned_runs(executor, inputs)
    expected = {name: to_numpy(x) for name, x in evaluate(graph, inputs).items()}
    tolerance = usual_tolerance(graph, options)
    simulated, ranked = None, ranked_outputs(graph)
    for name, wanted in expected.items():
        what = _on_noise(inputs, name)
        if name in ranked:
            continue
        if (error := max(difference(run[name], wanted) for run in runs)) <= tolerance:
            continue
        simulated = simulated or evaluate_rounded(graph, inputs, options.precision, options.tf32)
        rounded, overflows = simulated
        if overflows:
            raise TrtDslError(
                f"{what} is wrong, because the layer {overflows[0].name!r} overflows "
                f'{options.precision}. Build with precision="bf16" or "fp32", or keep those '
                f"layers in FP32 with Network.with_precision.\n  at {overflows[0].source}"
            )
        if error > _ROUNDING_MARGIN * difference(rounded[name], wanted):
            raise TrtDslError(f"{what} differs from PyTorch's by {error:.2g}, relatively. {_FAULT}")
        yield (
            f"{what} differs from PyTorch's by {error:.2g}, relatively. Rounding explains it: this "
            "network is sensitive to precision. Check it on real data, or raise the precision."
        )


def _unwritten(results: list[Array]) -> int:
    """The number of elements that hold the poison after both runs."""
    kept = [
        result.reshape(-1).view(f"u{result.itemsize}")
        == int.from_bytes(bytes([poison]) * result.itemsize, "little")
        for result, poison in zip(results, _POISONS, strict=True)
    ]
    return int(np.logical_and(*kept).sum())


_FAULT = (
    "That is a fault in TensorRT or trtdsl, not rounding. Try another precision or shape, and "
    "please report it. verify=False returns the engine anyway."
)
