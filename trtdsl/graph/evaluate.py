"""The reference: running a graph on the CPU, each layer through PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from trtdsl.arrays import to_numpy, to_torch
from trtdsl.graph.apply import apply
from trtdsl.graph.binding import bind_sizes, check_dtype
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import as_dtype
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.optional import torch

Watch: TypeAlias = "Callable[[Node, torch.Tensor], torch.Tensor]"
"""Sees each input and each layer's results. What it returns takes a result's place."""


def by_reference(node: Node, *inputs: torch.Tensor) -> Any:
    return node.op.reference(*inputs)


def evaluate(
    graph: Graph,
    inputs: Mapping[str, Any],
    watch: Watch | None = None,
    read: Watch | None = None,
    compute: Callable[..., Any] = by_reference,
) -> dict[str, torch.Tensor]:
    """`read` is like `watch`, for each tensor that a layer reads. `compute` runs a layer."""
    arrays = {name: to_numpy(value) for name, value in inputs.items()}
    graph = specialise(graph, bind_sizes(graph.inputs, {k: a.shape for k, a in arrays.items()}))
    values: dict[Tensor, torch.Tensor] = {}
    for name, x in graph.inputs.items():
        check_dtype(name, arrays[name].dtype, x.dtype)
        values[x] = to_torch(arrays[name], getattr(torch, x.dtype))
        if watch:
            watch(node_of(x), values[x])

    def step(node: Node, *arguments: torch.Tensor) -> list[torch.Tensor]:
        results = _several(compute(node, *(read(node, x) if read else x for x in arguments)))
        return [watch(node, x) if watch else x for x in results]

    with torch.no_grad():
        return run_layers(graph, values, step)


def run_layers(
    graph: Graph, values: dict[Tensor, torch.Tensor], step: Callable[..., Any]
) -> dict[str, torch.Tensor]:
    """`step(node, *inputs)` gives each layer's results. `values` starts with the graph's inputs."""
    reads_left = graph.uses.copy()
    with torch.autocast("cpu", enabled=False):
        for node in graph.layers:
            results = step(node, *(values[x] for x in node.inputs))
            values.update(zip(node.outputs, _several(results), strict=True))
            reads_left.subtract(node.inputs)
            for x in node.inputs:
                if not reads_left[x]:
                    values.pop(x, None)
    return {name: values[x].contiguous() for name, x in graph.outputs.items()}


def evaluate_dsl(function: Callable[..., Any], *values: torch.Tensor) -> list[torch.Tensor]:
    """The results of a piece of DSL: the reference of an operator that PyTorch doesn't have."""
    given = {str(index): value for index, value in enumerate(values)}
    inputs = {k: apply(Input(tuple(v.shape), as_dtype(v.dtype))) for k, v in given.items()}
    outputs = {str(index): x for index, x in enumerate(_several(function(*inputs.values())))}
    return list(evaluate(Graph.of(inputs, outputs), given).values())


def _several(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else (results,)
