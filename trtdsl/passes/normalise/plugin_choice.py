"""Keeping either each plugin or its plain form, whichever this TensorRT can run."""

from trtdsl.errors import TrtDslError
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.passes.match import Match, Pattern, Replacement, rule


def choose_plugin_forms(graph: Graph, has_plugins: bool) -> Graph:
    return (_without_plain_forms if has_plugins else _plain_forms)(graph)


@rule(Pattern(Plugin))
def _without_plain_forms(plugin: Match[Plugin]) -> Replacement:
    if not plugin.op.has_plain_form:
        return None
    real = plugin.inputs[: -len(plugin.node.specs)]
    return redo(plugin.node, real, op=plugin.op.with_arguments(has_plain_form=False))


@rule(Pattern(Plugin))
def _plain_forms(plugin: Match[Plugin]) -> Replacement:
    if not plugin.op.has_plain_form:
        raise TrtDslError(
            f"TensorRT-RTX has no plugins, so it can't build {plugin.op.name!r}. Give ops.plugin "
            f"the same computation as plain=, or pip install tensorrt.\n  at {plugin.node.source}"
        )
    return plugin.inputs[-len(plugin.node.specs) :]
