"""Checking a plan of fixed shapes before it takes over from an engine's dynamic plan."""

from concurrent.futures import Future

from trtdsl.arrays import Array, noise
from trtdsl.compile.difference import difference, usual_tolerance
from trtdsl.compile.origin import Origin
from trtdsl.compile.ranking import ranked_outputs, trunk_of
from trtdsl.compile.staging import build_program
from trtdsl.compile.verify import checkable_outputs, poisoned_runs, verify
from trtdsl.compile.waking import flat_outputs
from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.executor import Executor


def check_fixed(
    origin: Origin, shapes: InputShapes, dynamic: Program, fixed: Future[Program]
) -> None:
    """Raises unless the plan passes. The dynamic plan runs while the other is still being built.

    It takes milliseconds where the reference takes seconds, so it is asked first. PyTorch, if there
    is any, decides where the two differ, and checks a ranking or an output that noise leaves empty.
    """
    graph, options = origin.fixed(shapes)
    inputs = {
        name: noise(shape, x.dtype, seed)
        for seed, ((name, x), shape) in enumerate(zip(graph.inputs.items(), shapes, strict=True))
    }

    def results(program: Program) -> dict[str, Array]:
        with Executor(program, options.device) as executor:
            return executor.run_to_host(inputs)

    def mismatch(of: Graph, expected: dict[str, Array], fixed: Program) -> str:
        """Empty if they agree. The plans take turns on the GPU, which the engine is using too."""
        with Executor(fixed, options.device) as executor:
            runs = poisoned_runs(executor, inputs)
        ranked = ranked_outputs(of)
        for name in (name for name in of.outputs if name not in ranked):
            error = max(difference(run[name], expected[name]) for run in runs)
            if error > usual_tolerance(of, options):
                return (
                    f"On random input, its output {name!r} differs from the dynamic plan's by "
                    f"{error:.2g}, relatively."
                )
        return ""

    expected = results(dynamic)
    problem, trunk = mismatch(graph, expected, fixed.result()), trunk_of(graph)
    is_open = problem or ranked_outputs(graph) or flat_outputs(graph, expected)
    if is_open and checkable_outputs(graph) == list(graph.outputs):
        with Executor(fixed.result(), options.device) as executor:
            verify(executor, graph, options)
        return
    if trunk and not problem:
        whole, for_whole = origin.dynamic()
        dynamic = build_program(trunk_of(whole) or whole, for_whole, {})
        problem = mismatch(trunk, results(dynamic), build_program(trunk, options, {}))
    if problem:
        raise TrtDslError(f"{problem} With PyTorch installed, its reference would decide.")
