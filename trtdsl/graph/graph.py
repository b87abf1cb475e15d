"""Graph: a finished network, with its nodes in order and each under a name of its own."""

from __future__ import annotations

import dataclasses
import gc
import numbers
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.conditions import Condition, require
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, Size, Symbolic, variable
from trtdsl.graph.spec import DTYPES, DType, Spec
from trtdsl.graph.tensor import Node, Tensor, index_of, node_of


@dataclass(frozen=True, eq=False)
class Input(Op, tag="input"):
    shape: Shape
    dtype: DType

    @staticmethod
    def of(shape: Sequence[Size | str], dtype: DType) -> Input:
        """An input whose sizes are numbers, names like "h", and multiples like "32*h"."""
        problem = f'A shape is numbers and names, like ("n", 3, "h", "32*w"), not {shape!r}.'
        require(isinstance(shape, tuple | list), problem)
        sizes: list[Size] = []
        for size in shape:
            text = str(size) if isinstance(size, str | Symbolic) else ""
            if named := re.fullmatch(r"(?:([1-9]\d*)\*)?(\D\w*)", text):
                require(named[2].isidentifier(), problem)
                sizes.append(int(named[1] or 1) * variable(named[2]))
            else:
                require(isinstance(size, numbers.Integral) and int(size) >= 1, problem)
                sizes.append(int(size))
        return Input(tuple(sizes), dtype)

    def infer(self) -> Spec:
        check_choice("dtype", self.dtype, DTYPES)
        return Spec(self.shape, self.dtype)


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    """The inputs' nodes, then every node that an output depends on, in running order."""

    @staticmethod
    def of(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Graph:
        sources = [node_of(x) for x in inputs.values()]
        layers = _reachable(outputs.values()) - set(sources)
        order = [*sources, *sorted(layers, key=lambda node: node.serial)]
        for node in layers:
            if isinstance(node.op, Input):
                raise TrtDslError(
                    f"An output depends on the input {node.name!r} of another Network, made at "
                    f"{node.source}. To use one network inside another, call it: other(x)."
                )
        copies: dict[Node, Node] = {}

        def copy_of(x: Tensor) -> Tensor:
            return Tensor(copies[node_of(x)], index_of(x))

        for node, name in zip(order, _unique([node.name for node in order]), strict=True):
            copies[node] = dataclasses.replace(
                node, name=name, inputs=tuple(map(copy_of, node.inputs))
            )
        return Graph(
            {name: copy_of(x) for name, x in inputs.items()},
            {name: copy_of(x) for name, x in outputs.items()},
            tuple(copies.values()),
        )

    @property
    def layers(self) -> tuple[Node, ...]:
        return self.nodes[len(self.inputs) :]

    @cached_property
    def uses(self) -> Counter[Tensor]:
        """How many times each tensor is read, by a layer or as an output."""
        return Counter([*(x for node in self.nodes for x in node.inputs), *self.outputs.values()])

    @cached_property
    def conditions(self) -> set[Condition]:
        return {condition for node in self.nodes for condition in node.conditions}

    @cached_property
    def varying(self) -> set[Node]:
        """The layers that follow from the inputs, and not from constants alone."""
        sources = set(self.inputs.values())
        return self.downstream(lambda node: not sources.isdisjoint(node.inputs))

    def downstream(self, starts: Callable[[Node], bool]) -> set[Node]:
        """The layers that `starts` picks, and all that follow from them."""
        found: set[Node] = set()
        for node in self.layers:
            if starts(node) or any(node_of(x) in found for x in node.inputs):
                found.add(node)
        return found


@contextmanager
def without_collecting() -> Iterator[None]:
    """Graphs have no cycles, and the collector's passes over a deep one would dominate the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _reachable(tensors: Iterable[Tensor]) -> set[Node]:
    found: set[Node] = set()
    waiting = list(tensors)
    while waiting:
        if (node := node_of(waiting.pop())) not in found:
            found.add(node)
            waiting += node.inputs
    return found


def _unique(names: list[str]) -> list[str]:
    """The names, with repeats numbered: relu, relu#2, relu#3."""
    reserved, counts, result = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}#{counts[name]}" in reserved:
            counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return result
