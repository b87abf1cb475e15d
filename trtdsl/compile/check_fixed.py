"""Checking a plan of fixed shapes before it takes over from an engine's dynamic plan."""

from collections.abc import Mapping

from trtdsl.arrays import Array, noise
from trtdsl.compile.options import Options
from trtdsl.compile.origin import Origin
from trtdsl.compile.plan import build_program
from trtdsl.compile.verify import (
    can_verify,
    difference,
    poisoned_runs,
    ranked_layers,
    trunk_of,
    usual_tolerance,
    verify,
)
from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import node_of
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.executor import Executor


def check_fixed(program: Program, origin: Origin, shapes: InputShapes, dynamic: Program) -> None:
    """The dynamic plan takes milliseconds where the reference takes seconds, so it comes first.

    PyTorch, if there is any, decides where the two differ, and checks what leads up to a ranking.
    """
    graph, options = origin.fixed(shapes)
    inputs = {
        name: noise(shape, x.dtype, seed)
        for seed, ((name, x), shape) in enumerate(zip(graph.inputs.items(), shapes, strict=True))
    }
    mismatch, trunk = _mismatch(program, dynamic, graph, options, inputs), trunk_of(graph)
    if (mismatch or trunk) and can_verify(graph):
        with Executor(program, options.device) as executor:
            verify(executor, graph, options)
        return
    if trunk and not mismatch:
        whole, for_whole = origin.dynamic()
        plans = (
            build_program(trunk, options, {}),
            build_program(trunk_of(whole) or whole, for_whole, {}),
        )
        mismatch = _mismatch(*plans, trunk, options, inputs)
    if mismatch:
        raise TrtDslError(f"{mismatch} With PyTorch installed, its reference would decide.")


def _mismatch(
    fixed: Program, dynamic: Program, graph: Graph, options: Options, inputs: Mapping[str, Array]
) -> str:
    """Empty if they agree. They take turns on the GPU, which the engine is using too."""
    with Executor(dynamic, options.device) as executor:
        expected = executor.run_to_host(inputs)
    with Executor(fixed, options.device) as executor:
        runs = poisoned_runs(executor, inputs)
    ranked = ranked_layers(graph)
    for name, x in graph.outputs.items():
        error = max(difference(run[name], expected[name]) for run in runs)
        if node_of(x) not in ranked and error > usual_tolerance(graph, options):
            return (
                f"On random input, its output {name!r} differs from the dynamic plan's by "
                f"{error:.2g}, relatively."
            )
    return ""
