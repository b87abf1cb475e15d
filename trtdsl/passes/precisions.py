"""Holding a replacement to the precisions of the layers whose work it takes over."""

from collections.abc import Iterable, Sequence

from trtdsl.graph.op import Op
from trtdsl.graph.tensor import Node, Tensor, node_of


class LayoutChange(Op):
    """A layer that a pass adds to rearrange values. Its precision is not the user's choice."""


def keeps_precisions(
    node: Node, inputs: Sequence[Tensor], replacement: Tensor | Sequence[Tensor], start: int
) -> bool:
    """The replacement's layers, whose serials follow `start`, were made in `node`'s precision.

    So the layers that it reads past must have that too. Where `node` has none, it also serves to
    make them again under their own names.
    """
    results = [replacement] if isinstance(replacement, Tensor) else list(replacement)
    made = layers_since(start, results)
    reads = [x for x in (*results, *(x for n in made for x in n.inputs)) if node_of(x) not in made]
    remade = {(n.name, n.precision) for n in made if node.precision is None}
    return all(
        layer.precision == node.precision
        or (layer.name, layer.precision) in remade
        or isinstance(layer.op, LayoutChange)
        for layer in layers_between(reads, inputs)
    )


def layers_since(start: int, results: Iterable[Tensor], ends: Iterable[Tensor] = ()) -> set[Node]:
    """Those after the serial `start` that lead to `results`, without passing any of `ends`."""
    found: set[Node] = set()
    waiting, stops = list(results), set(ends)
    while waiting:
        node = node_of(x := waiting.pop())
        if node.serial > start and node not in found and x not in stops:
            found.add(node)
            waiting += node.inputs
    return found


def layers_between(sources: Sequence[Tensor], results: Iterable[Tensor]) -> set[Node]:
    """Those on the way from any of `sources` to any of `results`."""
    if not sources:
        return set()
    earliest = min(node_of(x).serial for x in sources)
    found: set[Node] = set()
    for node in sorted(layers_since(earliest, results, sources), key=lambda node: node.serial):
        if any(x in sources or node_of(x) in found for x in node.inputs):
            found.add(node)
    return found
