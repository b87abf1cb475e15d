"""Inputs that keep the signal alive.

On noise, a trained model finds no box and paints all as background, and an engine that did so on
every input would pass. So where an output is flat behind a layer that decides the same everywhere,
the input climbs the reference's gradient until that layer decides both ways.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.compile.samples import elements_of
from trtdsl.graph.evaluate import run_layers
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import FLOATS, dims
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.reduction import TopK
from trtdsl.optional import torch

_MOST_STEPS, _STEP = 16, 0.04
"""A step is that share of the input's range."""
_ENOUGH = 64
"""How many elements are to cross over."""
_MOST_ELEMENTS = 2**28
"""The gradient needs every layer's result in memory."""
_COMPARISONS, _ROUNDINGS = ("gt", "ge", "lt", "le"), ("round", "floor", "ceil")


def flat_outputs(graph: Graph, results: Mapping[str, Array]) -> list[str]:
    """Those with one value throughout, that a layer may have silenced.

    A count or a flag for each image is often so, and matters only if there is nothing else.
    """
    behind = graph.downstream(_may_silence)
    flat = [name for name, x in results.items() if (x == x.flat[0]).all()]
    return [
        name
        for name in flat
        if node_of(graph.outputs[name]) in behind
        and (results[name].ndim > 1 or len(flat) == len(results))
    ]


def awakened(graph: Graph, inputs: Mapping[str, Array], flat: list[str]) -> dict[str, Array] | None:
    """For a graph of fixed sizes. None if no layer before the `flat` outputs is one-sided."""
    graph = Graph.of(graph.inputs, {name: graph.outputs[name] for name in flat})
    if elements_of(graph) > _MOST_ELEMENTS:
        return dict(inputs)
    free = {
        name: to_torch(inputs[name], torch.float32)
        for name, x in graph.inputs.items()
        if x.dtype in (*FLOATS, "uint8")
    }
    ends = {name: (float(x.min()), float(x.max())) for name, x in free.items()}
    gates: dict[Node, int] = {}
    for _ in range(_MOST_STEPS):
        try:
            with torch.inference_mode(False), torch.enable_grad():
                free = {name: x.detach().clone().requires_grad_() for name, x in free.items()}
                if not (shortfalls := _shortfalls(graph, {**inputs, **free}, gates)):
                    break
                slopes = torch.autograd.grad(shortfalls, list(free.values()), allow_unused=True)
        except RuntimeError:  # a layer has no gradient, so the caller says that the output is flat
            return dict(inputs)
        for (name, x), slope in zip(free.items(), slopes, strict=True):
            if slope is not None:
                low, high = ends[name]
                free[name] = (x - slope.sign().nan_to_num() * _STEP * (high - low)).clamp(low, high)
    woken = {name: to_numpy(x).astype(inputs[name].dtype) for name, x in free.items()}
    return {**inputs, **woken} if gates else None


def tiled(inputs: Mapping[str, Array], graph: Graph) -> dict[str, Array]:
    """Repeated and cut to the sizes of the graph's inputs."""
    return {
        name: x[np.ix_(*(np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)))]
        for name, x in inputs.items()
        for shape in [dims(graph.inputs[name].shape)]
    }


def _may_silence(node: Node) -> bool:
    op = node.op
    decides = op.kind in _COMPARISONS or (
        isinstance(op, TopK) and op.k == 1 and node.inputs[0].shape[op.dim] != 1
    )
    return decides and node.inputs[0].dtype in FLOATS


def _shortfalls(
    graph: Graph, inputs: Mapping[str, Any], gates: dict[Node, int]
) -> list[torch.Tensor]:
    """How far each one-sided layer is from enough of the other side. `gates` keeps their sides."""
    found = []

    def step(node: Node, *xs: torch.Tensor) -> Any:
        y: Any = node.op.reference(*xs)
        if not any(x.requires_grad for x in xs):
            return y
        if node.op.kind in _ROUNDINGS or (node.op.kind, node.specs[0].dtype) == ("cast", "uint8"):
            return xs[0] + (y - xs[0]).detach()  # as if it weren't there, for the gradient
        if _may_silence(node):
            choices = y[1] if isinstance(node.op, TopK) else y
            if node not in gates and choices.numel() > 1 and choices.min() == choices.max():
                gates[node] = int(choices.min())
            if node in gates:
                leads = _leads(node, xs, gates[node]).flatten()
                least = leads.topk(min(_ENOUGH, max(len(leads) // 8, 1)), largest=False).values
                if least[-1] >= 0:
                    found.append(least.mean())
        return y

    values = {}
    for name, x in graph.inputs.items():
        value = to_torch(given) if isinstance(given := inputs[name], np.ndarray) else given
        values[x] = value.to(getattr(torch, x.dtype)) if x.dtype in FLOATS else value
    run_layers(graph, values, step)
    return found


def _leads(node: Node, xs: tuple[torch.Tensor, ...], side: int) -> torch.Tensor:
    """By how much that side wins, for each of the layer's decisions."""
    if not isinstance(op := node.op, TopK):
        return xs[0] - xs[1] if (op.kind in ("gt", "ge")) == side else xs[1] - xs[0]
    x, index = xs[0] if op.largest else -xs[0], torch.tensor([side])
    return x.select(op.dim, side) - x.index_fill(op.dim, index, -torch.inf).amax(op.dim)
