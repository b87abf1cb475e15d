"""Trying one set of a layout's options on an example, on the reference."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import bind_sizes
from trtdsl.graph.evaluate import run_layers
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.tensor import Node
from trtdsl.models import agreement, reading
from trtdsl.models.example import Example, error, unlikeness
from trtdsl.models.layout import Layout
from trtdsl.network import graph_of
from trtdsl.optional import torch
from trtdsl.weights import Weights

TOLERANCE = 1e-4

_MEMO_BYTES = 2**29
_OTHER_SHAPE, _FAILED = 5.0, 10.0


@dataclass
class Trial:
    options: dict[str, Any]
    record: reading.Record
    score: float = _FAILED
    """What the search makes small."""
    error: float = math.inf
    problem: str = ""
    """Why it has no error."""

    @property
    def is_built(self) -> bool:
        return self.score < _FAILED

    @property
    def matches(self) -> bool:
        return self.error <= TOLERANCE


def judge(results: Mapping[str, Array], example: Example, metadata: Mapping[str, Any]) -> float:
    """The error. A detector's objects may come in any order where their scores tie."""
    expected = agreement.in_our_form(example.ys, metadata, example.x.shape)
    head = metadata.get("head")
    is_listed = head in ("retinanet", "end2end")
    if is_listed and not agreement.difference(results, results, expected, head, True):
        return 0
    return error(list(results.values()), expected)


class Trials:
    """A layer whose inputs and arguments are those of the last or the best trial isn't run anew."""

    def __init__(self, layout: Layout, w: Weights, example: Example) -> None:
        self.layout, self.w, self.example = layout, w, example
        self._x = to_torch(example.x)
        self._kept: dict[Any, Any] = {}
        self._latest: dict[Any, Any] = {}

    def keep_latest(self) -> None:
        self._kept = self._latest

    def run(self, options: Mapping[str, Any]) -> Trial:
        expected, shape = self.example.ys, self.example.x.shape
        with reading.recorded(shape) as record:
            trial = Trial(dict(options), record)
            try:
                graph, metadata = self._graph(options, shape)
            except TrtDslError as problem:
                trial.problem = str(problem)
                return trial
        shapes = [y.shape for y in graph.outputs.values()]
        if metadata.get("head") != "retinanet" and shapes[0] != expected[0].shape:
            trial.score = _OTHER_SHAPE
            trial.problem = f"Its output has the shape {shapes[0]}, not {expected[0].shape}."
            return trial
        named = self._results(graph)
        results = list(named.values())
        trial.error = judge(named, self.example, metadata)
        if len(expected) > len(results) and not self.layout.returns_more:
            trial.error = math.inf
        if trial.error == math.inf:
            trial.problem = f"It has {len(results)} outputs, which aren't like the example's."
        pairs = [(a, b) for a, b in zip(results, expected, strict=False) if a.shape == b.shape]
        likeness = (
            np.mean([unlikeness(a, b, self.example.x) for a, b in pairs] or [2])
            if trial.error
            else 0
        )
        trial.score = float(likeness) + (0.1 * min(trial.error, 1) if not trial.problem else 0.3)
        return trial

    def probe(self, options: Mapping[str, Any], x: Array) -> list[Array] | None:
        """The results for another input. None if its size is refused."""
        try:
            with reading.recorded(x.shape):
                graph = self._graph(options, x.shape)[0]
        except TrtDslError:
            return None
        return list(self._results(graph, to_torch(x)).values())

    def _graph(self, options: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Graph, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            net = self.layout.made(self.w, options)
        graph = graph_of(net)
        sizes = bind_sizes(graph.inputs, dict.fromkeys(graph.inputs, shape))
        return specialise(graph, sizes), net.metadata

    def _results(self, graph: Graph, x: Any = None) -> dict[str, Array]:
        known, room = self._kept | self._latest, _MEMO_BYTES
        self._latest = {}

        def step(node: Node, *inputs: Any) -> Any:
            nonlocal room
            key = (_signature(node), *map(id, inputs))
            results = known[key][0] if key in known else node.op.reference(*inputs)
            room -= sum(y.nbytes for y in (results if len(node.outputs) > 1 else [results]))
            if room > 0:
                self._latest[key] = results, inputs  # whose ids stay theirs while they are held
            return results

        values = dict.fromkeys(graph.inputs.values(), self._x if x is None else x)
        with torch.no_grad():
            return {name: to_numpy(y) for name, y in run_layers(graph, values, step).items()}


def _signature(node: Node) -> tuple[Any, ...]:
    def mark(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return repr(value)
        return getattr(value, "key", None) or (value.shape, value.dtype, hash(value.tobytes()))

    return type(node.op), *map(mark, node.op.arguments.values())
