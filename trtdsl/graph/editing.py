"""Surgery. Each edit replays the graph into a new one, so its shapes are checked again."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.apply import make_node
from trtdsl.graph.binding import bind_sizes
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import Visit, redo, replay, rewrite, with_sizes
from trtdsl.graph.scope import Scope, current_scope, entering
from trtdsl.graph.size import Symbolic, names_in, variables
from trtdsl.graph.spec import Precision
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.weights import Parameter
from trtdsl.weights.modules import is_tensor, join, load_tensor


def update(graph: Graph, nodes: Collection[Node], arguments: Mapping[str, Any]) -> Graph:
    return _edit(graph, nodes, lambda node, xs: redo(node, xs, op=_updated(node, arguments)))


def set_precision(graph: Graph, nodes: Collection[Node], precision: Precision) -> Graph:
    return _edit(graph, nodes, lambda node, xs: redo(node, xs, precision=precision))


def replace(graph: Graph, nodes: Collection[Node], function: Callable[..., Any]) -> Graph:
    return _edit(graph, nodes, lambda node, xs: _call(function, node, xs))


def insert_after(graph: Graph, nodes: Collection[Node], function: Callable[..., Any]) -> Graph:
    inputs: dict[Tensor, Tensor] = {}

    def visit(node: Node, xs: Sequence[Tensor]) -> Sequence[Tensor]:
        results = redo(node, xs)
        inputs[node.outputs[0]] = results[0]
        return _call(function, node, results) if node in chosen else results

    chosen = set(nodes)
    new = replay(graph, visit)
    return Graph.of(
        {name: inputs[x] for name, x in graph.inputs.items()},
        {name: new[x] for name, x in graph.outputs.items()},
    )


def remove(graph: Graph, nodes: Collection[Node]) -> Graph:
    def bypass(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not inputs or len(node.specs) > 1:
            raise TrtDslError(
                f"{node.name!r} can't be removed, as no one input can stand for it. Use replace."
            )
        return inputs[:1]

    return _edit(graph, nodes, bypass)


def with_outputs(graph: Graph, outputs: Mapping[str, Tensor]) -> Graph:
    """The part of the graph that `outputs` need. Inputs that nothing reads any more are dropped."""
    part = Graph.of(graph.inputs, outputs)
    needed = {name: x for name, x in part.inputs.items() if part.uses[x]}
    used_sizes = {name for x in needed.values() for size in x.shape for name in variables(size)}
    if any(names_in(tuple(node.op.arguments.values())) - used_sizes for node in part.layers):
        return part
    return Graph.of(needed, part.outputs)


def inline(graph: Graph, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Make the graph's layers again on `inputs`, in the current scope. Returns its outputs."""
    sizes = bind_sizes(graph.inputs, {name: x.shape for name, x in inputs.items()})
    given = {graph.inputs[name]: x for name, x in inputs.items()}
    scope = current_scope()

    def visit(node: Node, xs: Sequence[Tensor]) -> Sequence[Tensor]:
        if node.outputs[0] in given:
            return [given[node.outputs[0]]]
        name, precision = join(scope.name, node.name), node.precision or scope.precision
        return make_node(with_sizes(node.op, sizes), xs, name, precision, node.source).outputs

    new = replay(graph, visit)
    return {name: new[x] for name, x in graph.outputs.items()}


def _edit(graph: Graph, nodes: Collection[Node], change: Visit) -> Graph:
    chosen = set(nodes)
    return rewrite(graph, lambda node, xs: change(node, xs) if node in chosen else redo(node, xs))


def _call(function: Callable[..., Any], node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    with entering(Scope(node.name, node.precision)):
        result = function(*inputs)
    results = list(result) if isinstance(result, tuple | list) else [result]
    if len(results) != len(node.specs) or not all(isinstance(x, Tensor) for x in results):
        raise TrtDslError(
            f"The function given for {node.name!r} must return {len(node.specs)} Tensor(s), as "
            f"that layer does, but it returned {result!r}."
        )
    return results


def _updated(node: Node, arguments: Mapping[str, Any]) -> Op:
    old = node.op.arguments
    if unknown := [name for name in arguments if name not in old]:
        raise TrtDslError(
            f"The {node.op.kind} layer {node.name!r} has no argument {listing(unknown)}. "
            f"It has {listing(list(old), 20) or 'none'}."
        )
    return node.op.with_arguments(**{k: _like(old[k], v) for k, v in arguments.items()})


def _like(old: Any, new: Any) -> Any:
    """`new` in the form that operators keep arguments in: `stride=2` becomes `(2, 2)`."""
    if is_tensor(new):
        return new if isinstance(new, Parameter) else Parameter.of(load_tensor(new), None)
    if isinstance(new, list | tuple):
        return tuple(_like(None, item) for item in new)
    new = new.item() if isinstance(new, np.generic) else new
    is_number = isinstance(new, int | float | Symbolic)
    return (new,) * len(old) if isinstance(old, tuple) and is_number else new
