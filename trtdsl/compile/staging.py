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
from trtdsl.compile.profiles import envelope
from trtdsl.errors import TrtDslError
from trtdsl.graph.apply import make_node
from trtdsl.graph.binding import is_named
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.replay import redo, specialise
from trtdsl.graph.size import names_in
from trtdsl.graph.tensor import Node, Tensor, index_of, node_of, spec_of
from trtdsl.ops.constants import Constant
from trtdsl.ops.kernel_layer import Kernel
from trtdsl.program.program import Program
from trtdsl.program.stages import KernelStage, PlanStage, Stages, pack_stages
from trtdsl.runtime.cuda import find_gpu, has_gpu


def build_program(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Program:
    """One plan or, for a graph with kernels, those and a plan for the layers between them."""
    if not has_kernels(graph):
        return build_plan(graph, options, metadata)
    if options.refittable:
        raise TrtDslError("An engine with kernels can't be refitted. Leave out refittable.")
    graph = specialise(graph, envelope(options.profiles).fixed)
    cut = _Cut(graph)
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
            parts.append(program := build_plan(part, options, {}))
            steps.append(PlanStage(tuple(part.inputs), tuple(part.outputs), program.plan))
    description = dataclasses.replace(
        describe(graph, options, metadata),
        rewrites=list(dict.fromkeys(name for each in parts for name in each.description.rewrites)),
        plugins=sorted({tuple(name) for each in parts for name in each.description.plugins}),
        has_loop=any(each.description.has_loop for each in parts),
    )
    stages = Stages(steps, cut.specs, cut.constants, sorted(graph.conditions, key=str))
    return Program.of(pack_stages(stages, description))


def has_kernels(graph: Graph) -> bool:
    return any(isinstance(node.op, Kernel) for node in graph.layers)


class _Cut:
    """A layer's level is the number of kernels on the longest way to it. Each level is one plan.

    Layers that follow from no input and no kernel are made again in each plan that reads them.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        needed = {node_of(x) for x in graph.outputs.values()}
        for node in reversed(graph.layers):
            needed.update(map(node_of, _reads(node)) if node in needed else ())
        self._layers = [node for node in graph.layers if node in needed]
        self.kernels = [node for node in self._layers if isinstance(node.op, Kernel)]
        self.levels = {node_of(x): 0 for x in graph.inputs.values()}
        for node in self._layers:
            before = [self.levels[n] for n in map(node_of, _reads(node)) if n in self.levels]
            if isinstance(node.op, Kernel):
                self.levels[node] = max(before, default=0) + 1
            elif before:
                self.levels[node] = max(before)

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
                if self.levels.get(node_of(x), level) < level or isinstance(node.op, Kernel):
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
        return self.levels.get(node_of(x), 0)

    @staticmethod
    def _is_in_a_plan(x: Tensor) -> bool:
        return not isinstance(node_of(x).op, Input | Kernel)


def _reads(node: Node) -> Sequence[Tensor]:
    return node.inputs[: -node.op.results] if isinstance(node.op, Kernel) else node.inputs


def _as_input(x: Tensor, name: str) -> Tensor:
    return make_node(Input(x.shape, x.dtype), (), name, None, node_of(x).source).outputs[0]


def _named_by(tensors: Sequence[Tensor]) -> set[str]:
    return names_in(tuple(size for x in tensors for size in x.shape if is_named(size)))
