"""Rules: a pattern of layers, and a function that gives their replacement.

    @rule(Pattern(BatchNorm, Pattern(Conv)))
    def fold(norm: Match[BatchNorm], conv: Match[Conv]) -> Replacement: ...

The function gets a Match for each Pattern, in reading order, and returns None to leave the layers
as they are. The rule is then a pass: it takes a graph, and returns the same one if nothing changed.
A replacement that would drop a layer's own precision is set aside, so no rule has to look at that.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Generic, TypeAlias, TypeVar

from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Node, Tensor, next_serial, node_of
from trtdsl.passes.precisions import keeps_precisions

Pass: TypeAlias = Callable[[Graph], Graph]
Replacement: TypeAlias = Tensor | Sequence[Tensor] | None

_Op = TypeVar("_Op", bound=Op, covariant=True)


@dataclass(frozen=True)
class Match(Generic[_Op]):
    """A layer that a pattern found."""

    op: _Op
    node: Node
    inputs: Sequence[Tensor]
    """In the graph that is being made, so with what the rule has replaced so far."""

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.node.specs[0].shape

    def with_op(self, op: Op) -> Sequence[Tensor]:
        """The layer with another operator, under its own name and precision."""
        return redo(self.node, self.inputs, op=op)


class Pattern:
    """A layer, and if they are given, the layers that make each of its inputs.

    `test` is a class of operators, a kind such as "add", or a function of the operator. A layer
    that makes an input matches only if nothing else reads that, unless it is `shared`.
    """

    def __init__(
        self,
        test: type[Op] | UnionType | str | Callable[[Op], bool],
        *inputs: Pattern,
        shared: bool = False,
        commutes: bool = False,
    ) -> None:
        self._test, self._inputs, self._shared, self._commutes = test, inputs, shared, commutes

    def matches(
        self, node: Node, inputs: Sequence[Tensor], is_shared: Callable[[Tensor], bool]
    ) -> Iterator[list[Match[Any]]]:
        if not self._accepts(node.op) or len(self._inputs) not in (0, len(inputs)):
            return
        for order in (inputs, inputs[::-1])[: 1 + self._commutes]:
            choices = [
                pattern.matches(node_of(x), node_of(x).inputs, is_shared)
                if pattern._shared or not is_shared(x)
                else ()
                for pattern, x in zip(self._inputs, order, strict=False)
            ]
            for parts in itertools.product(*choices):
                yield [Match(node.op, node, inputs), *itertools.chain(*parts)]

    def find(self, graph: Graph) -> Iterator[list[Match[Any]]]:
        for node in graph.layers:
            yield from self.matches(node, node.inputs, lambda x: graph.uses[x] > 1)

    def _accepts(self, op: Op) -> bool:
        if isinstance(self._test, str):
            return op.kind == self._test
        if isinstance(self._test, type | UnionType):
            return isinstance(op, self._test)
        return self._test(op)


def rule(pattern: Pattern) -> Callable[[Callable[..., Replacement]], Pass]:
    def as_pass(replace: Callable[..., Replacement]) -> Pass:
        @functools.wraps(replace)
        def run(graph: Graph) -> Graph:
            originals: dict[Tensor, set[Tensor]] = defaultdict(set)

            def is_shared(x: Tensor) -> bool:
                """One inside an earlier replacement has no original, and counts as shared."""
                return sum(graph.uses[old] for old in originals[x]) != 1

            def visit(node: Node, inputs: Sequence[Tensor]) -> Replacement:
                for new, old in zip(inputs, node.inputs, strict=True):
                    originals[new].add(old)
                for found in pattern.matches(node, inputs, is_shared):
                    start = next_serial()
                    result = replace(*found)
                    if result is not None and keeps_precisions(node, inputs, result, start):
                        return result
                return None

            return rewrite_where(graph, visit)

        return run

    return as_pass


def source_of(x: Tensor, is_view: Callable[[Node], bool]) -> Tensor:
    """The tensor that `x` is made from by such layers alone."""
    while is_view(node := node_of(x)):
        (x,) = node.inputs
    return x
