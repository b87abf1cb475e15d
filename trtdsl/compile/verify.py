"""Checking a new engine against the reference, because TensorRT can be silently wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from trtdsl.arrays import Array
from trtdsl.compile.difference import error_of, usual_tolerance
from trtdsl.compile.options import Options
from trtdsl.compile.progress import showing
from trtdsl.compile.ranking import cut_of, ranked_outputs, runs_of, tail_of, unexplained
from trtdsl.compile.rounding import Rounding
from trtdsl.compile.samples import sample_inputs, sizes_to_try
from trtdsl.compile.staging import build_program
from trtdsl.compile.trials import Trial, Trials
from trtdsl.errors import FaultError, RefusedShapeError, TrtDslError, listing, warn
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import show
from trtdsl.graph.tensor import node_of
from trtdsl.optional import has_torch
from trtdsl.runtime.executor import Executor

_POISONS = (0xFF, 0x7B)
_FAULT = (
    "That is a fault in TensorRT or trtdsl, not rounding. Try another precision or shape, and "
    "please report it. verify=False returns the engine anyway."
)


def checkable_outputs(graph: Graph) -> list[str]:
    """Those that the reference can work out here."""
    unknown = graph.downstream(lambda node: not node.op.has_reference)
    return [name for name, x in graph.outputs.items() if has_torch() and node_of(x) not in unknown]


def _unchecked(graph: Graph) -> str:
    """What `verify` can't compare with the reference, and why. Empty if it compares all."""
    if not has_torch():
        return "The engine's results are not checked. Install PyTorch, or give verify=False."
    if not (unknown := [node.name for node in graph.layers if not node.op.has_reference]):
        return ""
    known = checkable_outputs(graph)
    return (
        f"The outputs {listing([name for name in graph.outputs if name not in known])} are not "
        f"checked, as {listing(unknown)} has no reference. Give it one, with reference= or plain=, "
        "or build with verify=False."
    )


def verify(executor: Executor, graph: Graph, options: Options, on_noise: bool = True) -> None:
    """Raises if the engine is wrong. Warns of what rounding explains, and of what is unchecked."""
    if gap := _unchecked(graph):
        warn(gap)
    if on_noise or options.example:
        with showing("Checking the engine against PyTorch"), ExitStack() as stack:
            remarks = list(_Check(executor, graph, options, stack).remarks(on_noise))
        for remark in remarks[:1]:
            warn(remark)


def poisoned_runs(
    executor: Executor, inputs: Mapping[str, Array], source: str = "random input"
) -> list[dict[str, Array]]:
    """The results from buffers that were filled first. Raises if some of the filling is left."""
    try:
        runs = [executor.run_to_host(inputs, poison) for poison in _POISONS]
    except RefusedShapeError as error:
        raise FaultError(
            "TensorRT refuses a shape that the network takes. Build for a fixed batch, or for a "
            f"fixed shape.\n  {error}"
        ) from None
    for name in runs[0]:
        if count := _unwritten([run[name] for run in runs]):
            what, blame = _about(source, inputs, name), _blame(executor)
            raise FaultError(f"{what} has {count:,} elements that were never written. {blame}")
    return runs


class _Check:
    def __init__(self, engine: Executor, graph: Graph, options: Options, stack: ExitStack) -> None:
        self._engine, self._graph, self._options, self._stack = engine, graph, options, stack
        self._tolerance = usual_tolerance(graph, options)
        outputs = {name: graph.outputs[name] for name in checkable_outputs(graph)}
        self._known = Graph.of(graph.inputs, outputs)
        self._ranked, self._cut = ranked_outputs(self._known), cut_of(self._known)
        self._plain = [name for name in outputs if name not in self._ranked]

    def remarks(self, on_noise: bool) -> Iterator[str]:
        graph, options = self._graph, self._options
        sizes = [each for p in options.profiles if on_noise for each in sizes_to_try(graph, p)]
        if not self._known.outputs:
            for each in sizes:
                poisoned_runs(self._engine, sample_inputs(specialise(graph, each)))
            return
        trials, passed = Trials(self._known, self._cut, options), []
        for each in sizes:
            for trial in trials.on_noise(each):
                if not (remarks := self._remarks_on(trial)):
                    passed.append(trial)
                    break
                yield from () if trial.is_spare else remarks
        if options.example:
            yield from self._remarks_on(trials.on_example(options.example))
        if len(sizes) > 1 and passed:  # kernels of one shape can be wrongly kept for the next
            yield from self._remarks_on(passed[0])
        yield from () if options.example else trials.remarks

    def _remarks_on(self, trial: Trial) -> list[str]:
        """Raises if the engine is wrong. Returns the differences that rounding explains."""
        runs = poisoned_runs(self._engine, trial.inputs, trial.source)
        remarks = list(self._compare(trial, runs, self._plain))
        if not self._ranked:
            return remarks
        trunk = poisoned_runs(self._trunk, trial.inputs, trial.source) if self._cut else [{}]
        list(self._compare(trial, trunk, list(self._cut)))  # only its errors concern the user
        tail = tail_of(trial.graph, list(self._cut), self._ranked)
        exact = {name: trial.expected[name] for name in self._cut}
        tails = runs_of(tail, {**trial.inputs, **trunk[0]}, exact, self._options)
        for name, strays in unexplained(runs[0], tails, self._tolerance).items():
            what = _about(trial.source, trial.inputs, name)
            raise FaultError(f"{what} differs from PyTorch's in {strays}. {_blame(self._engine)}")
        return remarks

    @cached_property
    def _trunk(self) -> Executor:
        program = build_program(Graph.of(self._known.inputs, self._cut), self._options, {})
        return self._stack.enter_context(Executor(program, self._options.device))

    def _compare(
        self, trial: Trial, runs: Sequence[Mapping[str, Array]], names: Sequence[str]
    ) -> Iterator[str]:
        precision, rounding = self._options.precision, Rounding(trial, self._options)
        for name in names:
            what, wanted = _about(trial.source, trial.inputs, name), trial.expected[name]
            if (error := max(error_of(run[name], wanted) for run in runs)) <= self._tolerance:
                continue
            if (overflows := rounding.overflows) and not trial.is_spare:
                raise TrtDslError(
                    f"{what} is wrong, because the layer {overflows[0].name!r} overflows "
                    f'{precision}. Build with precision="bf16" or "fp32", or keep those '
                    f"layers in FP32 with Network.with_precision.\n  at {overflows[0].source}"
                )
            problem = f"{what} differs from PyTorch's by {error:.2g}, relatively."
            if not (overflows or rounding.explains(name, error)):
                raise FaultError(f"{problem} {_blame(self._engine)}")
            yield (
                f"{problem} Rounding explains it: this network is sensitive to precision. Check it "
                "on real data, or raise the precision."
            )


def _blame(executor: Executor) -> str:
    if not (kernels := executor.program.kernel_names):
        return _FAULT
    return (
        f"Check that the kernel {listing(kernels)} does just what its plain form does, and that "
        "its grid covers every element. verify=False returns the engine anyway."
    )


def _about(source: str, inputs: Mapping[str, Array], output: str) -> str:
    shapes = ", ".join(show(array.shape) for array in inputs.values())
    return f"On {source} of {shapes}, the engine's output {output!r}"


def _unwritten(results: list[Array]) -> int:
    """The number of elements that hold the poison after both runs."""
    kept = [
        result.reshape(-1).view(f"u{result.itemsize}")
        == int.from_bytes(bytes([poison]) * result.itemsize, "little")
        for result, poison in zip(results, _POISONS, strict=True)
    ]
    return int(np.logical_and(*kept).sum())
