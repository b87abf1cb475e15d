"""Putting the plain forms of plugins and kernels in their place."""

from collections.abc import Callable, Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.kernel_layer import Kernel
from trtdsl.passes.match import Replacement
from trtdsl.passes.precisions import layers_between


def plain_forms(graph: Graph, goes: Callable[[Op], bool]) -> Graph:
    """The last inputs of such a layer are its results. The plain form takes its precision."""
    precisions = {
        layer: node.precision
        for node in graph.layers
        if goes(node.op) and node.precision
        for layer in layers_between(node.inputs[: -len(node.specs)], node.inputs)
        if layer.precision is None
    }

    def visit(node: Node, inputs: Sequence[Tensor]) -> Replacement:
        if goes(node.op):
            return inputs[-len(node.specs) :]
        return redo(node, inputs, precision=precisions[node]) if node in precisions else None

    return rewrite_where(graph, visit)


def without_kernels(graph: Graph) -> Graph:
    return plain_forms(graph, lambda op: isinstance(op, Kernel))
