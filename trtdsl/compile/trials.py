"""The inputs that an engine is tried on, each with the reference's results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compile.options import Options
from trtdsl.compile.profiles import envelope
from trtdsl.compile.samples import elements_of, sample_inputs, scaled, small_sizes
from trtdsl.compile.waking import awakened, flat_outputs, tiled
from trtdsl.errors import listing
from trtdsl.graph.binding import bind_sizes
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.tensor import Tensor

_WAKING_SIDE = 128
_ADVICE = "Give build_engine an example= from your data."


@dataclass(frozen=True)
class Trial:
    graph: Graph
    """Of fixed sizes."""
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    source: str = "random input"
    is_spare: bool = False
    """Whether it is so unlike real data that rounding and overflow don't matter."""

    @property
    def is_large_noise(self) -> bool:
        floats = (x for x in self.inputs.values() if x.dtype.kind not in "biu")
        return self.is_spare and any(np.abs(x).max() > 1 for x in floats)


class Trials:
    def __init__(self, graph: Graph, cut: Mapping[str, Tensor], options: Options) -> None:
        """The reference's results for the tensors `cut` are wanted too."""
        self._graph = Graph.of(graph.inputs, {**graph.outputs, **cut})
        self._outputs, self._options = list(graph.outputs), options
        self._woken: Mapping[str, Array] | None = None
        self._is_first = True
        self.remarks: list[str] = []
        """What noise has left unchecked."""

    def on_noise(self, sizes: Mapping[str, int]) -> Iterator[Trial]:
        """The most telling one. Then plain noise, for a network that is too sensitive to that."""
        graph = specialise(self._graph, sizes)
        plain = sample_inputs(graph)
        trial = _tried(graph, scaled(plain, -1, 1))
        if isinstance(trial, str) or not all(np.isfinite(x).all() for x in trial.expected.values()):
            trial = _tried(graph, plain)
        if isinstance(trial, Trial) and (trial := self._alive(trial)).inputs is not plain:
            yield replace(trial, is_spare=True)
            trial = _tried(graph, plain)
        if isinstance(trial, Trial):
            yield trial
        else:
            self.remarks.append(
                f"The engine is not checked, as its network fails on noise: {trial} {_ADVICE}"
            )

    def on_example(self, example: Mapping[str, Array]) -> Trial:
        sizes = bind_sizes(self._graph.inputs, {name: x.shape for name, x in example.items()})
        graph = specialise(self._graph, sizes)
        return Trial(graph, example, _results(graph, example), "your example")

    def _alive(self, trial: Trial) -> Trial:
        """Waking takes time, so it is done for the first sizes, and tiled for the others."""
        is_first, self._is_first = self._is_first, False
        if not (flat := self._flat(trial)):
            return trial
        if not is_first:
            other = self._woken and _tried(trial.graph, tiled(self._woken, trial.graph))
            return other if isinstance(other, Trial) else trial
        for inputs in self._livelier(trial, flat):
            if inputs is None:  # no layer is one-sided, so the results are flat by chance
                return trial
            other = _tried(trial.graph, inputs)
            if isinstance(other, Trial) and self._flat(other) != flat:
                self._woken = inputs
                return other
        self.remarks.append(
            f"No input was found on which {listing(flat)} has more than one value, so the check "
            f"of the engine shows little there. {_ADVICE}"
        )
        return trial

    def _livelier(self, trial: Trial, flat: list[str]) -> Iterator[Mapping[str, Array] | None]:
        sizes = small_sizes(self._graph, envelope(self._options.profiles), 1, _WAKING_SIDE)
        small, start = specialise(self._graph, sizes), trial.inputs
        is_cheaper = 2 * elements_of(small) < elements_of(trial.graph)
        if is_cheaper and (woken := awakened(small, tiled(start, small), flat)):
            yield (start := tiled(woken, trial.graph))
        yield awakened(trial.graph, start, flat)
        yield scaled(sample_inputs(trial.graph), -255, 255)

    def _flat(self, trial: Trial) -> list[str]:
        return flat_outputs(trial.graph, {name: trial.expected[name] for name in self._outputs})


def _tried(graph: Graph, inputs: Mapping[str, Array]) -> Trial | str:
    """Or why not: noise need not suit the network, or a reference of the user's."""
    try:
        return Trial(graph, inputs, _results(graph, inputs))
    except Exception as error:
        return f"{str(error).rstrip('.')}."


def _results(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: to_numpy(x) for name, x in evaluate(graph, inputs).items()}
