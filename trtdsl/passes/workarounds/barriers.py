"""The last resort against TensorRT-RTX's faults: no two layers share a kernel.

A scatter works in place, so its tensor has to be in memory. A gather wouldn't do: it is fused, and
a chain of them makes the kernel's source grow exponentially.
"""

from collections.abc import Container, Sequence

import numpy as np

from trtdsl import ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_first_inputs, rewrite_where
from trtdsl.graph.scope import scope
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Node, Tensor

_SPARE = 8
"""Elements before the tensor's own, which stay aligned."""


def keep_layers_apart(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        return [through_memory(x) for x in redo(node, inputs)] if inputs else None

    return rewrite_where(graph, visit)


def read_from_memory(graph: Graph, readers: Container[Node]) -> Graph:
    """The first input of each of these layers goes through memory, once if they share it."""
    return rewrite_first_inputs(graph, readers, through_memory)


def through_memory(x: Tensor) -> Tensor:
    """In FP32, which holds the result whatever precision it was worked out in."""
    if x.dtype not in FLOATS:
        return x
    with scope(precision="fp32"):
        spare = ops.constant(np.zeros(_SPARE), x.dtype)
        held = ops.scatter(ops.cat([spare, x.reshape(-1)]), 0, ops.arange(_SPARE), spare)
        return held[_SPARE:].reshape(x.shape)
