"""Checking what follows a top-k, where a rounding error can change the order of everything.

The graph is cut at the floats that lead into the ranking. The trunk, before the cut, is built as an
engine of its own and compared as usual. The reference runs the tail on that engine's results and on
its own, again and again with noise of the size of their difference, and with ties broken at random.
The real engine's outputs must lie among those runs, both in place and as sorted sets of values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.compile.options import Options
from trtdsl.compile.rounding import rounded_as
from trtdsl.graph.apply import apply
from trtdsl.graph.evaluate import run_layers
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.replay import redo, replay
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Node, Tensor, index_of, node_of
from trtdsl.ops.reduction import TopK
from trtdsl.ops.selection import Nonzero
from trtdsl.optional import torch

_RAMP = 48
_PEAKS = (4, 2, 4 / 3, 1)
"""Over `_RAMP` runs for each, the noise grows to that multiple of the trunk's own error.

A right engine is one more draw, so it now and then lies outside the first ramp's runs.
"""
_HUGE = 1e39
_STRAYS = 0.02
"""The share of an output's elements that may have changed places as they did in no run."""


@dataclass(frozen=True)
class Strays:
    """The share of an output's elements that lie outside the runs, and the one that is farthest."""

    share: float
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        wanted = " to ".join(dict.fromkeys(map(_shown, (self.low, self.high))))
        return (
            f"{self.share:.0%} of its elements, however ties are broken. The worst is "
            f"{_shown(self.value)}, where PyTorch gives {wanted}"
        )


def ranked_layers(graph: Graph) -> set[Node]:
    """The layers that sort or select, and all that follow from them."""
    return graph.downstream(
        lambda node: isinstance(node.op, Nonzero) or (isinstance(node.op, TopK) and node.op.k != 1)
    )


def ranked_outputs(graph: Graph) -> list[str]:
    ranked = ranked_layers(graph)
    return [name for name, x in graph.outputs.items() if node_of(x) in ranked]


def cut_of(graph: Graph) -> dict[str, Tensor]:
    """The last floats before each ranking that are worked out from the inputs."""
    ranked, varying = ranked_layers(graph), graph.varying
    tail, cut = set(ranked), {}
    for node in reversed(graph.layers):
        for x in node.inputs if node in tail else ():
            if x.dtype in FLOATS and node_of(x) in varying and node_of(x) not in ranked:
                cut[f"{node_of(x).name}:{index_of(x)}"] = x
            else:
                tail.add(node_of(x))
    return cut


def trunk_of(graph: Graph) -> Graph | None:
    return Graph.of(graph.inputs, cut) if (cut := cut_of(graph)) else None


def tail_of(graph: Graph, cut: Sequence[str], ranked: Sequence[str]) -> Graph:
    """From the inputs and the outputs `cut` of a graph of fixed sizes, to its outputs `ranked`."""
    old = {name: graph.outputs[name] for name in cut}
    given = {x: apply(Input(x.shape, x.dtype)) for x in old.values()}

    def visit(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [given.get(a, b) for a, b in zip(node.outputs, redo(node, inputs), strict=True)]

    new = replay(graph, visit)
    inputs = {name: new[x] for name, x in {**graph.inputs, **old}.items()}
    return Graph.of(inputs, {name: new[graph.outputs[name]] for name in ranked})


def unexplained(
    results: Mapping[str, Array], runs: Iterator[Mapping[str, Array]], tolerance: float
) -> dict[str, Strays]:
    """The outputs that lie outside the runs."""
    ranges: dict[str, tuple[Array, Array]] = {}
    views, found = {name: _views(x) for name, x in results.items()}, {}
    for run in runs:
        for name, x in run.items():
            seen = _views(x)
            low, high = ranges.get(name, (seen, seen))
            ranges[name] = low, high = np.minimum(low, seen), np.maximum(high, seen)
            sizes = np.abs(seen) * (np.abs(seen) < _HUGE)
            slack = tolerance * (sizes + sizes.mean()) * (x.dtype.kind not in "biu")
            gaps = np.maximum(low - views[name], views[name] - high) - slack
            filled = np.count_nonzero((views[name] != 0) | (seen != 0), axis=1)  # padding is zeros
            shares = (gaps > 0).sum(1) / np.maximum(filled, 1)
            worst = shares.argmax(), gaps[shares.argmax()].argmax()
            found[name] = Strays(shares.max(), views[name][worst], low[worst], high[worst])
        if all(strays.share <= _STRAYS for strays in found.values()):
            break
    return {name: strays for name, strays in found.items() if strays.share > _STRAYS}


def runs_of(
    tail: Graph, given: Mapping[str, Array], exact: Mapping[str, Array], options: Options
) -> Iterator[dict[str, Array]]:
    """`given` has the tail's inputs as an engine worked them out, and `exact` the reference's.

    Runs start from each in turn, as the real engine may have other kernels, and so another error.
    """
    generator = torch.Generator().manual_seed(0)

    def step(run: int, node: Node, *inputs: torch.Tensor) -> Any:
        def rounded(y: Any) -> Any:
            is_rounded = run % 2 and isinstance(y, torch.Tensor)
            return rounded_as(y, node, options.precision, options.tf32) if is_rounded else y

        if isinstance(node.op, TopK) and node.op.k != 1 and run:
            return _with_other_ties(node.op, rounded(inputs[0]), generator)
        return rounded(node.op.reference(*map(rounded, inputs)))

    sizes = [peak * place / _RAMP for peak in _PEAKS for place in range(_RAMP)]
    for run, size in enumerate(sizes):
        values = {}
        for name, x in tail.inputs.items():
            value = values[x] = to_torch(given[name], getattr(torch, x.dtype))
            if name in exact:
                truth = to_torch(exact[name], value.dtype)
                start = truth if run // 2 % 2 else value  # each of them both rounded and not
                values[x] = start + _noise(value, truth, size, generator) if run > 3 else start
        with torch.no_grad():
            results = run_layers(tail, values, partial(step, run))
        yield {name: to_numpy(x) for name, x in results.items()}


def _noise(
    value: torch.Tensor, truth: torch.Tensor, size: float, generator: torch.Generator
) -> torch.Tensor:
    """It goes by each element's own error, and by the tensor's typical one.

    A part of it is shared. Without that it mostly raises a count of boxes, as more scores lie just
    under a threshold than over it.
    """
    error, sizes = (x.float().nan_to_num(0, 0, 0).abs() for x in (value - truth, value))
    spread = error + error.sum() / sizes.sum().clamp(min=1e-30) * sizes
    own = size * torch.randn(value.shape, generator=generator)
    shared = 2 * torch.rand((), generator=generator) - 1
    return ((own + shared) * spread).to(value.dtype)


def _with_other_ties(op: TopK, x: torch.Tensor, generator: torch.Generator) -> Any:
    order = torch.randperm(x.shape[op.dim], generator=generator)
    values, indices = op.reference(x.index_select(op.dim, order))
    return values, order[indices].to(indices.dtype)


def _views(x: Array) -> Array:
    """Its elements in place, and sorted. What isn't finite becomes a large number."""
    flat = np.nan_to_num(x.astype(np.float64).reshape(-1), False, 2 * _HUGE, _HUGE, -_HUGE)
    return np.stack([flat, np.sort(flat)])


def _shown(x: float) -> str:
    """An element of `_views`, as it was."""
    return {2 * _HUGE: "nan", _HUGE: "inf", -_HUGE: "-inf"}.get(x, f"{x:.7g}")
