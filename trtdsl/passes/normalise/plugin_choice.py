"""Keeping either each plugin or its plain form, whichever this TensorRT can run."""

from collections.abc import Sequence

from trtdsl.backend.installing import this_machine
from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.passes.match import Replacement
from trtdsl.passes.normalise.plain_forms import plain_forms


def choose_plugin_forms(graph: Graph, has_plugins: bool) -> Graph:
    if has_plugins:
        return rewrite_where(graph, _without_plain_form)
    for node in graph.layers:
        if isinstance(node.op, Plugin) and not node.op.has_plain_form:
            raise TrtDslError(
                f"TensorRT-RTX has no plugins, so it can't build {node.op.name!r}. Give ops.plugin "
                "the same computation as plain=, or get classic TensorRT: "
                f"{this_machine().remedy('classic')}\n  at {node.source}"
            )
    return plain_forms(graph, lambda op: isinstance(op, Plugin))


def _without_plain_form(node: Node, inputs: Sequence[Tensor]) -> Replacement:
    if not isinstance(node.op, Plugin) or not node.op.has_plain_form:
        return None
    return redo(node, inputs[: -len(node.specs)], op=node.op.with_arguments(has_plain_form=False))
