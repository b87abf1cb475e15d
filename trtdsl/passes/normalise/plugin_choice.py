"""Keeping either each plugin or its plain form, whichever this TensorRT can run."""

from collections.abc import Sequence

from trtdsl.backend.installing import this_machine
from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.passes.match import Replacement
from trtdsl.passes.precisions import layers_between


def choose_plugin_forms(graph: Graph, has_plugins: bool) -> Graph:
    return rewrite_where(graph, _without_plain_form) if has_plugins else _plain_forms(graph)


def _without_plain_form(node: Node, inputs: Sequence[Tensor]) -> Replacement:
    if not isinstance(node.op, Plugin) or not node.op.has_plain_form:
        return None
    return redo(node, inputs[: -len(node.specs)], op=node.op.with_arguments(has_plain_form=False))


def _plain_forms(graph: Graph) -> Graph:
    """A plain form takes its plugin's precision."""
    precisions = {
        layer: node.precision
        for node in graph.layers
        if isinstance(node.op, Plugin) and node.precision
        for layer in layers_between(node.inputs[: -len(node.specs)], node.inputs)
        if layer.precision is None
    }

    def visit(node: Node, inputs: Sequence[Tensor]) -> Replacement:
        if not isinstance(node.op, Plugin):
            return redo(node, inputs, precision=precisions[node]) if node in precisions else None
        if not node.op.has_plain_form:
            raise TrtDslError(
                f"TensorRT-RTX has no plugins, so it can't build {node.op.name!r}. Give ops.plugin "
                "the same computation as plain=, or get classic TensorRT: "
                f"{this_machine().remedy('classic')}\n  at {node.source}"
            )
        return inputs[-len(node.specs) :]

    return rewrite_where(graph, visit)
