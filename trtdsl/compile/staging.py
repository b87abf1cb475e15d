"""Cutting a graph at its kernels, into a program of stages."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import numpy_type
from trtdsl.backend.capabilities import TURING
from trtdsl.compile.options import Options
from trtdsl.compile.plan import build_plan, describe
from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import envelope
from trtdsl.errors import TrtDslError
from trtdsl.graph.apply import make_node
from trtdsl.graph.binding import is_named
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.replay import redo, rewrite_where, specialise
from trtdsl.graph.saving import can_be_saved
from trtdsl.graph.size import names_in
from trtdsl.graph.tensor import Node, Tensor, index_of, node_of, spec_of
from trtdsl.ops.constants import Constant
from trtdsl.ops.kernel_layer import Kernel
from trtdsl.passes import add_kernels
from trtdsl.passes.handover import TakeOver, at_the_ports, hand_on, take_over
from trtdsl.program.program import Program
from trtdsl.program.stages import KernelStage, PlanStage, Stages, pack_stages
from trtdsl.runtime.cuda import find_gpu, has_gpu


def build_program(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Program:
    """One plan or, for a graph with kernels, those and a plan for the layers between them."""
    if options.refittable and has_kernels(graph):
        raise TrtDslError("An engine with kernels can't be refitted. Leave out refittable.")
    if options.refittable or options.is_plain:
        return build_plan(graph, options, metadata)
    graph = specialise(graph, envelope(options.profiles).fixed)
    target = options.target_for(graph)
    staged, fired = add_kernels(graph, target) if can_be_saved(graph) else (graph, [])
    if not has_kernels(staged):
        return build_plan(graph, options, metadata)
    cut = _Cut(_with_handovers(staged) if fired else staged)
    options = dataclasses.replace(options, rewrites=tuple(target.speedups))
    gpu = find_gpu(options.device).capability if has_gpu(options.device) else TURING
    kernels = {node: cut.kernel_stage(node) for node in cut.kernels}
    for node, stage in kernels.items():  # before the plans, which take far longer
        try:
            stage.compiled(cut.specs, gpu)
        except TrtDslError as error:
            raise TrtDslError(f"{error}\n  in {node.name!r}, at {node.source}") from None
    steps: list[PlanStage | KernelStage] = []
    parts = []
    for level in range(max(cut.levels.values()) + 1):
        steps += [stage for node, stage in kernels.items() if cut.levels[node] == level]
        if part := cut.part(level):
            part, ports = at_the_ports(part)
            own = dataclasses.replace(options, channels_last=ports)
            parts.append(program := build_plan(part, own, {}))
            steps.append(PlanStage(tuple(part.inputs), tuple(part.outputs), program.plan))
    fired += [name for each in parts for name in each.description.rewrites]
    description = dataclasses.replace(
        describe(graph, options, metadata),
        rewrites=list(dict.fromkeys(fired)),
        plugins=sorted({tuple(name) for each in parts for name in each.description.plugins}),
        has_loop=any(each.description.has_loop for each in parts),
    )
    stages = Stages(steps, cut.specs, cut.constants, sorted(graph.conditions, key=str))
    return Program.of(pack_stages(stages, description))


def has_kernels(graph: Graph) -> bool:
    return any(isinstance(node.op, Kernel) for node in graph.layers)


def _levels(graph: Graph) -> dict[Node, int]:
    """The number of kernels on the longest way to each layer. Constants' layers have none."""
    levels = {node_of(x): 0 for x in graph.inputs.values()}
    for node in graph.layers:
        before = [levels[n] for n in map(node_of, _reads(node)) if n in levels]
        if isinstance(node.op, Kernel):
            levels[node] = max(before, default=0) + 1
        elif before:
            levels[node] = max(before)
    return levels


def _with_handovers(graph: Graph) -> Graph:
    """A map in FP16 that one plan makes for a later one is handed over as it is held."""
    levels, handed = _levels(graph), dict[Tensor, Tensor]()

    def passed(old: Tensor, new: Tensor, reader: Node) -> Tensor:
        maker = node_of(old)
        crosses = maker in levels and levels[maker] < levels[reader] and old.ndim > 3
        is_half = old.dtype == "float32" and working_type(maker, "fp16") == "float16"
        if not (crosses and is_half) or isinstance(maker.op, Input | Kernel | TakeOver):
            return new
        if new not in handed:
            handed[new] = take_over(hand_on(new))
        return handed[new]

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if isinstance(node.op, Kernel):
            return None
        given = [passed(old, new, node) for old, new in zip(node.inputs, inputs, strict=True)]
        return None if given == list(inputs) else redo(node, given)

    return rewrite_where(graph, visit)


class _Cut:
    """Each level is one plan. A layer that has none is made again in each plan that reads it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        needed = {node_of(x) for x in graph.outputs.values()}
        for node in reversed(graph.layers):
            needed.update(map(node_of, _reads(node)) if node in needed else ())
        self._layers = [node for node in graph.layers if node in needed]
        self.kernels = [node for node in self._layers if isinstance(node.op, Kernel)]
        self._depths = _levels(graph)
        self.levels = {n: at for n, at in self._depths.items() if not isinstance(n.op, TakeOver)}

        ports = {**graph.inputs, **graph.outputs}
        self.specs = {name: spec_of(x) for name, x in ports.items()}
        self.constants: dict[str, bytes] = {}
        self._names = {x: name for name, x in reversed(ports.items())}
        self._made_by: dict[int, dict[str, Tensor]] = defaultdict(dict)
        """What each level's plan has to put out."""
        for name, x in graph.outputs.items():
            if name != self._names[x] or self._is_in_a_plan(x):
                self._made_by[self._level_of(x)][name] = x
        for node in self._layers:
            for x in _reads(node):
                level = self.levels.get(node, 0)
                is_later = self.levels.get(node_of(x), level) < level
                if is_later or isinstance(node.op, Kernel | TakeOver):
                    self._hand_on(x)

    def kernel_stage(self, node: Node) -> KernelStage:
        op = node.op
        assert isinstance(op, Kernel)
        reads, writes = (tuple(map(self._name, xs)) for xs in (_reads(node), node.outputs))
        launch = op.grid, op.block, op.scalars, op.in_place
        return KernelStage(reads, writes, node.name, op.source, op.entry, *launch)

    def part(self, level: int) -> Graph | None:
        if not (outputs := self._made_by[level]):
            return None
        inside: set[Node] = set()
        crossing: set[Tensor] = set()
        waiting = list(outputs.values())
        while waiting:
            node = node_of(x := waiting.pop())
            if not self._is_in_a_plan(x) or self.levels.get(node, level) != level:
                crossing.add(x)
            elif node not in inside:
                inside.add(node)
                waiting += node.inputs
        given = sorted(crossing, key=self._name)
        new = {x: _as_input(x, self._name(x)) for x in (*given, *self._for_sizes(given, inside))}
        inputs = {self._name(x): y for x, y in new.items()}
        for node in (node for node in self._layers if node in inside):
            new.update(zip(node.outputs, redo(node, [new[x] for x in node.inputs]), strict=True))
        return Graph.of(inputs, {name: new[x] for name, x in outputs.items()})

    def _for_sizes(self, given: Sequence[Tensor], inside: set[Node]) -> list[Tensor]:
        """The program's inputs that a plan needs for their shapes alone."""
        tensors = [*given, *(x for node in inside for x in node.outputs)]
        values = [*(x.shape for x in tensors), *(tuple(n.op.arguments.values()) for n in inside)]
        values += [tuple(each.size for each in node.conditions) for node in inside]
        lacking = names_in(tuple(values)) - _named_by(given)
        more: list[Tensor] = []
        for x in self._graph.inputs.values():
            if lacking & _named_by([x]) or not (given or more):
                more.append(x)
                lacking -= _named_by([x])
        return more

    def _hand_on(self, x: Tensor) -> None:
        is_output = self._name(x) in self._graph.outputs
        if isinstance(op := node_of(x).op, Constant) and not is_output:
            self.constants[self._name(x)] = np.asarray(op.value, numpy_type(x.dtype)).tobytes()
        elif self._is_in_a_plan(x):
            self._made_by[self._level_of(x)][self._name(x)] = x

    def _name(self, x: Tensor) -> str:
        if x not in self._names:
            name = f"{node_of(x).name}:{index_of(x)}"
            while name in self.specs:
                name += "'"
            self._names[x], self.specs[name] = name, spec_of(x)
        return self._names[x]

    def _level_of(self, x: Tensor) -> int:
        return self._depths.get(node_of(x), 0)

    @staticmethod
    def _is_in_a_plan(x: Tensor) -> bool:
        return not isinstance(node_of(x).op, Input | Kernel)


def _reads(node: Node) -> Sequence[Tensor]:
    return node.inputs[: -node.op.results] if isinstance(node.op, Kernel) else node.inputs


def _as_input(x: Tensor, name: str) -> Tensor:
    return make_node(Input(x.shape, x.dtype), (), name, None, node_of(x).source).outputs[0]


def _named_by(tensors: Sequence[Tensor]) -> set[str]:
    return names_in(tuple(size for x in tensors for size in x.shape if is_named(size)))
