"""How a map passes between the stages of an FP16 program: as TensorRT holds it, channels last."""

from __future__ import annotations

from dataclasses import dataclass

from trtdsl.graph.apply import apply, make_node
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.replay import redo
from trtdsl.graph.size import Shape, all_fixed
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.optional import torch
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.precisions import LayoutChange


@dataclass(frozen=True, eq=False)
class HandOn(LayoutChange, tag="hand_on"):
    run: int
    """How many pixels of a row each place of the input holds in its channels."""

    def infer(self, x: Spec) -> Spec:
        batch, channels, *sizes, width = x.shape
        return Spec((batch, *sizes, width * self.run, channels // self.run), "float16")

    def expand(self, x: Tensor) -> Tensor:
        return channels_last(x).reshape(self.infer(Spec(x.shape, x.dtype)).shape).to("float16")

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return torch.unflatten(x.movedim(1, -1), -1, (self.run, -1)).flatten(-3, -2).half()


@dataclass(frozen=True, eq=False)
class TakeOver(LayoutChange, tag="take_over"):
    """It costs nothing, so each plan that needs it has its own."""

    def infer(self, x: Spec) -> Spec:
        return Spec((x.shape[0], x.shape[-1], *x.shape[1:-1]), "float32")

    def expand(self, x: Tensor) -> Tensor:
        return channels_first(x.to("float32"))

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.movedim(-1, 1).float()


def hand_on(x: Tensor, run: int = 1) -> Tensor:
    return apply(HandOn(run), x)


def take_over(x: Tensor) -> Tensor:
    return apply(TakeOver(), x)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, *range(2, x.ndim), 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))


@rule(Pattern(HandOn, Pattern(TakeOver, shared=True)))
def drop_round_trips(_: Match[HandOn], taken: Match[TakeOver]) -> Replacement:
    return taken.x


def at_the_ports(graph: Graph) -> tuple[Graph, list[str]]:
    """A plan's graph without its handovers, and the ports that are to be channels-last instead.

    TensorRT would copy a map for each transposition, though it holds the map that way itself.
    """
    takers = {
        node.inputs[0]: node
        for node in graph.layers
        if isinstance(node.op, TakeOver) and _has_a_format(node.specs[0].shape)
    }
    inputs, new, ports = dict(graph.inputs), dict[Tensor, Tensor](), []
    for name, x in graph.inputs.items():
        if (taker := takers.get(x)) and graph.uses[x] == 1:
            held = make_node(Input(taker.specs[0].shape, x.dtype), (), name, None, taker.source)
            inputs[name] = held.outputs[0]
            new[taker.outputs[0]] = inputs[name].to("float32")
            ports.append(name)
    for node in (node for node in graph.layers if node.outputs[0] not in new):
        given = [new.get(x, x) for x in node.inputs]
        new.update(zip(node.outputs, redo(node, given), strict=True))
    outputs = {name: new.get(y, y) for name, y in graph.outputs.items()}
    for name, node in [(name, node_of(y)) for name, y in outputs.items()]:
        if isinstance(node.op, HandOn) and _has_a_format(node.inputs[0].shape):
            outputs[name] = node.inputs[0].to("float16")
            ports.append(name)
    return Graph.of(inputs, outputs), ports


def _has_a_format(shape: Shape) -> bool:
    """TensorRT's channels-last formats pad the channels to a multiple of 8."""
    return len(shape) in (4, 5) and all_fixed(shape) and shape[1] % 8 == 0
