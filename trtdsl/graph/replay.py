"""Running a graph's nodes again to make a new graph: the one way in which graphs change.

Every shape rule runs again, so an edit or a new input size is checked like newly written DSL.
"""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias

from trtdsl.graph.apply import make_node
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.scope import Scope, entering
from trtdsl.graph.size import Size, substitute
from trtdsl.graph.tensor import Node, Tensor, spec_of

Visit: TypeAlias = Callable[[Node, Sequence[Tensor]], Sequence[Tensor]]
"""Given an old node and its new inputs, returns the new tensors for its outputs."""


def redo(node: Node, inputs: Sequence[Tensor], **changes: Any) -> Sequence[Tensor]:
    """The node on other inputs. `changes` may give it another op, name, precision or source."""
    if not changes and all(
        spec_of(a) == spec_of(b) for a, b in zip(inputs, node.inputs, strict=True)
    ):
        return dataclasses.replace(node, inputs=tuple(inputs)).outputs  # nothing to check anew
    kept = {name: getattr(node, name) for name in ("op", "name", "precision", "source")}
    return make_node(inputs=inputs, **(kept | changes)).outputs


def replay(graph: Graph, visit: Visit) -> dict[Tensor, Tensor]:
    """Visit each node in order. Returns the new tensor for each old one."""
    new: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        new.update(zip(node.outputs, visit(node, [new[x] for x in node.inputs]), strict=True))
    return new


def rewrite(graph: Graph, visit: Visit) -> Graph:
    return _graph_of(graph, replay(graph, visit))


def rewrite_where(
    graph: Graph, visit: Callable[[Node, Sequence[Tensor]], Tensor | Sequence[Tensor] | None]
) -> Graph:
    """Replace the nodes for which `visit` returns something. With none, it is the same graph."""
    changed = False

    def replace(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        nonlocal changed
        with in_place_of(node):
            result = visit(node, inputs)
        if result is None:
            return redo(node, inputs) if changed else node.outputs
        changed = True
        return [result] if isinstance(result, Tensor) else result

    new = replay(graph, replace)
    return _graph_of(graph, new) if changed else graph


def rewrite_first_inputs(
    graph: Graph, readers: Container[Node], change: Callable[[Tensor], Tensor]
) -> Graph:
    """The first input of each of these layers is changed, once if they share it."""
    changed = cache(change)

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        return redo(node, [changed(inputs[0]), *inputs[1:]]) if node in readers else None

    return rewrite_where(graph, visit)


def _graph_of(graph: Graph, new: Mapping[Tensor, Tensor]) -> Graph:
    return Graph.of(
        {name: new[x] for name, x in graph.inputs.items()},
        {name: new[x] for name, x in graph.outputs.items()},
    )


def specialise(graph: Graph, sizes: Mapping[str, Size]) -> Graph:
    """The graph with values for some of its named sizes."""
    if not sizes:
        return graph
    return rewrite(graph, lambda node, inputs: redo(node, inputs, op=with_sizes(node.op, sizes)))


def with_sizes(op: Op, sizes: Mapping[str, Size]) -> Op:
    def filled(value: Any) -> Any:
        return tuple(map(filled, value)) if isinstance(value, tuple) else substitute(value, sizes)

    return dataclasses.replace(op, **{name: filled(v) for name, v in op.arguments.items()})


def in_place_of(node: Node) -> AbstractContextManager[None]:
    """A scope whose layers are named under `node`, and take its precision and its line."""
    return entering(Scope(node.name, node.precision, node.source))
