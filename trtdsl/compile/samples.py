"""Trial runs of the reference: their sizes, their inputs, and the part of a graph they cover."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from trtdsl.arrays import Array, noise, to_numpy
from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import Profile
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import named_part
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import dims
from trtdsl.graph.tensor import Node, node_of
from trtdsl.optional import torch


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Seeded noise for a graph of fixed sizes."""
    return {
        name: noise(dims(x.shape), x.dtype, seed + index)
        for index, (name, x) in enumerate(graph.inputs.items())
    }


def small_sizes(graph: Graph, whole: Profile, batch: int, side: int) -> dict[str, int]:
    """Workable sizes near these, which may be below the profile. Or else its usual ones."""
    found: dict[str, int] = {}
    for x in graph.inputs.values():
        for axis, size in enumerate(x.shape):
            if isinstance(size, int) or (part := named_part(size))[0] in found:
                continue
            name, unit = part
            wanted = math.ceil((batch if axis == 0 and x.ndim > 1 else side) / unit)
            sizes = workable_sizes(name, graph.conditions, found)
            found[name] = int(min([whole.max[name], *sizes[sizes >= wanted][:1]]))
    try:
        specialise(graph, found)
    except TrtDslError:  # the sizes depend on each other
        return whole.opt
    return found


def part_before(graph: Graph, stops: Callable[[Node], bool]) -> Graph | None:
    """The graph without those layers and all that follow from them. None if no layer is left."""
    if not (cut := graph.downstream(stops)):
        return graph
    ends = [*graph.outputs.values(), *(x for n in graph.layers if n in cut for x in n.inputs)]
    kept = [x for x in dict.fromkeys(ends) if node_of(x) not in cut and node_of(x).inputs]
    return Graph.of(graph.inputs, {str(n): x for n, x in enumerate(kept)}) if kept else None


def evaluate_rounded(
    graph: Graph, inputs: Mapping[str, Any], precision: Any, tf32: bool = False
) -> tuple[dict[str, Array], list[Node]]:
    """The reference with each result rounded as in an engine, and the layers that overflow."""
    overflows: list[Node] = []

    def rounded(node: Node, x: torch.Tensor) -> torch.Tensor:
        if x.dtype != torch.float32:
            return x
        dtype = working_type(node, precision)
        if dtype == "float32":
            return (x.view(torch.int32) & -(1 << 13)).view(torch.float32) if tf32 else x
        y = x.to(getattr(torch, dtype)).float()
        if (y.isinf() & x.isfinite()).any():
            overflows.append(node)
        return y

    return {k: to_numpy(v) for k, v in evaluate(graph, inputs, rounded).items()}, overflows
