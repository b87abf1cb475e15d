"""Keeping either each plugin or its plain form, whichever this TensorRT can run."""

from collections.abc import Sequence

from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.plugin_layer import Plugin


def choose_plugin_forms(graph: Graph, has_plugins: bool) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(op := node.op, Plugin) or (has_plugins and not op.has_plain_form):
            return None
        if not op.has_plain_form:
            raise TrtDslError(
                f"TensorRT-RTX has no plugins, so it can't build {op.name!r}. Give ops.plugin the "
                f"same computation as plain=, or pip install tensorrt.\n  at {node.source}"
            )
        real, plain = inputs[: -len(node.specs)], inputs[-len(node.specs) :]
        return (
            redo(node, real, op=op.with_arguments(has_plain_form=False)) if has_plugins else plain
        )

    return rewrite_where(graph, visit)
