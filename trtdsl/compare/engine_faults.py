"""Where an engine departs from the reference: by overflow, or by a fault of TensorRT's."""

from __future__ import annotations

from collections.abc import Mapping

from trtdsl.arrays import Array, to_numpy
from trtdsl.compare.departures import Finding
from trtdsl.compile.difference import difference
from trtdsl.compile.options import Options
from trtdsl.compile.overflow import FP16_MAX, makers_and_readers, peaks_of
from trtdsl.compile.staging import build_program
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.passes.normalise.fold_batch_norm import fold_batch_norm
from trtdsl.runtime.executor import Executor


def overflows(graph: Graph, inputs: Mapping[str, Array]) -> tuple[Finding, list[str]] | None:
    """The first layer whose values don't fit FP16, and all those to keep in FP32."""
    graph = fold_batch_norm(graph)
    peaks = peaks_of(graph, inputs)
    touched = makers_and_readers(graph, {name for name in peaks if peaks[name] > FP16_MAX})
    if not touched:
        return None
    first, names = touched[0], [node.name for node in touched]
    peak = max(peaks.get(other.name, 0) for other in (first, *map(node_of, first.inputs)))
    problem = (
        f"overflows FP16, with values up to {peak:.3g}. "
        f'To mend it: net.with_precision({names}, "fp32"), or precision="bf16".'
    )
    return Finding.at(first, problem), names


def first_wrong_layer(
    graph: Graph, output: Tensor, inputs: Mapping[str, Array], options: Options, tolerance: float
) -> Finding:
    """By bisection. Each try ends an engine at one layer, and leaves all before it free to fuse."""

    def is_wrong(node: Node) -> bool:
        part = Graph.of(graph.inputs, {"probe": node.outputs[0]})
        with Executor(build_program(part, options, {}), options.device) as executor:
            result = executor.run_to_host(inputs)["probe"]
        return difference(result, to_numpy(evaluate(part, inputs)["probe"])) > tolerance

    culprit = node_of(output)
    suspects = _before(culprit)
    while suspects:
        middle = sorted(suspects, key=lambda node: node.serial)[len(suspects) // 2]
        if is_wrong(middle):
            culprit, suspects = middle, suspects & _before(middle)
        else:
            suspects -= {middle, *_before(middle)}
    return Finding.at(
        culprit,
        "is the first that the engine gets wrong. An engine that ends before it is right, so the "
        "fault is in this layer, or in its fusion with others. Try it in FP32, or rewrites=False.",
    )


def _before(node: Node) -> set[Node]:
    """The layers that `node` depends on."""
    found: set[Node] = set()
    waiting = [node]
    while waiting:
        new = {before for before in map(node_of, waiting.pop().inputs) if before.inputs} - found
        found |= new
        waiting += new
    return found
