"""The range of a network's first output, which tells probabilities from logits."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, node_of

Bounds: TypeAlias = tuple[float, float]

_ANY = (-math.inf, math.inf)
_FIXED: dict[str, Bounds] = {
    **dict.fromkeys(("sigmoid", "hardsigmoid", "softmax"), (0, 1)),
    **dict.fromkeys(("tanh", "softsign"), (-1, 1)),
    "log_softmax": (-math.inf, 0),
}
_MONOTONE: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": lambda x, y: x * y if x and y else 0,
    "neg": operator.neg,
    "maximum": max,
    "minimum": min,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "exp": lambda x: math.exp(x) if x < 700 else math.inf,
    "log": lambda x: math.log(x) if x > 0 else -math.inf,
}
_MOVING = {
    *("cast", "slice", "index_select", "gather", "split", "pad", "require_size"),
    *("reshape", "permute", "expand", "pixel_shuffle", "pixel_unshuffle"),
    *("interpolate", "resize", "grid_sample", "quantize", "mean", "amax", "amin"),
    *("max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool"),
}
"""By tag or kind, the layers that only move or blend the values of their first input."""


def bounds_of(graph: Graph) -> Bounds | None:
    """None if a plugin or a raw layer hides them."""
    known: dict[Node, Bounds] = {}
    for node in graph.nodes:
        known[node] = _bounds(node, [known[node_of(x)] for x in node.inputs])
    low, high = known[node_of(next(iter(graph.outputs.values())))]
    is_hidden = (low, high) == _ANY and any(n.op.tag in ("raw", "plugin") for n in graph.layers)
    return None if is_hidden else (float(low), float(high))


def _bounds(node: Node, inputs: list[Bounds]) -> Bounds:
    kind, arguments = node.op.kind, node.op.arguments
    if node.specs[0].dtype == "bool":
        return 0, 1
    if kind == "kernel":
        return inputs[-1] if len(node.specs) == 1 else _ANY
    if kind in _MOVING or node.op.tag in _MOVING:
        return inputs[0]
    if kind in ("div", "reciprocal") and (inputs[-1][0] > 0 or inputs[-1][1] < 0):
        above = inputs[0] if kind == "div" else (1, 1)
        values = [_MONOTONE["mul"](x, 1 / y) for x in above for y in inputs[-1]]
    elif kind in _MONOTONE:
        values = list(itertools.starmap(_MONOTONE[kind], itertools.product(*inputs)))
    elif kind == "hardtanh":
        values = [min(max(x, arguments["min_val"]), arguments["max_val"]) for x in inputs[0]]
    elif kind in ("cat", "where"):
        values = [x for pair in inputs[kind == "where" :] for x in pair]
    elif kind == "constant" and arguments["value"].size:
        values = [float(arguments["value"].min()), float(arguments["value"].max())]
    else:
        return _FIXED.get(kind, _ANY)
    # Infinities that cancel add nothing to the other corners.
    values = [value for value in values if not math.isnan(value)]
    return (min(values), max(values)) if values else _ANY
