"""Running a program of stages: its plans and kernels one after another, on one stream."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from trtdsl.arrays import numpy_type
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import bind_sizes
from trtdsl.graph.size import substitute
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes, show_shapes
from trtdsl.program.stages import KernelStage, PlanStage, Stages
from trtdsl.runtime.cuda import Gpu, call
from trtdsl.runtime.execution import Execution, PlanExecution
from trtdsl.runtime.launch import Launch, load_kernel
from trtdsl.runtime.loaded import Loaded, LoadedPlan
from trtdsl.runtime.memory import Buffer, aligned
from trtdsl.runtime.streams import elapsed

_FEW_KERNELS = 2
"""So few are launched sooner than a graph is looked up, and work at any address."""


@dataclass(frozen=True)
class Layout:
    """What follows from the shapes of a call."""

    shapes: Mapping[str, tuple[int, ...]]
    bytes: Mapping[str, int]
    offsets: Mapping[str, int]
    """Of the tensors between the stages, in the scratch memory."""
    size: int
    launches: Mapping[int, tuple[Sequence[int], Sequence[float]]]
    """The grid and the scalars of each kernel, by its place among the stages."""


class LoadedStages(Loaded):
    def __init__(self, program: Program, stages: Stages, gpu: Gpu) -> None:
        super().__init__(program.description, gpu)
        self.inputs, self.outputs = dict(self.description.inputs), dict(self.description.outputs)
        self.stages = stages
        self.loaded: list[Any] = []
        """A LoadedPlan or a function for each stage."""
        self.constants = {name: Buffer(gpu) for name in stages.constants}
        with ExitStack() as failure:
            failure.callback(self.close)
            for step in stages.steps:
                if isinstance(step, PlanStage):
                    self.loaded.append(LoadedPlan(Program.of(step.plan), gpu, is_stage=True))
                else:
                    self.loaded.append(
                        load_kernel(step.compiled(stages.specs, gpu.capability), gpu)
                    )
            with gpu.context:
                for name, data in stages.constants.items():
                    call("cuMemcpyHtoD", self.constants[name].reserve(len(data)), data, len(data))
                    call("cuStreamSynchronize", 0)
            failure.pop_all()
        self.caches = [cache for plan in self.plans for cache in plan.caches]
        self.needs_alignment = bool(self.plans)
        self.wants_graphs = bool(self.plans) or len(stages.steps) > _FEW_KERNELS
        self.layout = functools.lru_cache(256)(functools.partial(_layout, program, stages))

    @property
    def plans(self) -> list[LoadedPlan]:
        return [each for each in self.loaded if isinstance(each, LoadedPlan)]

    def make_spare_contexts(self, count: int) -> None:
        for plan in self.plans:
            plan.make_spare_contexts(count)

    def layer_names(self) -> list[str]:
        return [
            name
            for step, loaded in zip(self.stages.steps, self.loaded, strict=True)
            for name in ([step.name] if isinstance(step, KernelStage) else loaded.layer_names())
        ]

    def close(self) -> None:
        for plan in self.plans:
            plan.close()
        for buffer in self.constants.values():
            buffer.free()


class StagedExecution(Execution):
    """The tensors between its stages lie in the scratch memory, before what its plans use."""

    plan: LoadedStages

    def __init__(self, plan: LoadedStages, stream: int) -> None:
        super().__init__(plan, stream)
        self._parts = {
            index: PlanExecution(loaded, stream)
            for index, loaded in enumerate(plan.loaded)
            if isinstance(loaded, LoadedPlan)
        }
        self._ports = [*plan.inputs, *plan.outputs]
        self._addresses = {name: buffer.address for name, buffer in plan.constants.items()}
        self._launches: dict[int, Launch] = {}

    def prepare(self, shapes: InputShapes) -> None:
        layout = self._layout = self.plan.layout(shapes)
        for index, step in enumerate(self.plan.stages.steps):
            if isinstance(step, KernelStage):
                (grid, scalars), count = layout.launches[index], len(step.reads + step.writes)
                function = self.plan.loaded[index]
                self._launches[index] = Launch(
                    step.name, function, grid, step.block, count, scalars
                )
            else:
                ports = self._parts[index].plan.inputs.items()  # a format may reorder the axes
                own = tuple(layout.shapes[k] if -1 in x.shape else x.shape for k, x in ports)
                if self._parts[index].shapes != own:
                    self._parts[index].set_shapes(own)
        self.output_shapes = {name: layout.shapes[name] for name in self.plan.outputs}
        most = max((part.scratch_needed for part in self._parts.values()), default=0)
        self.scratch_needed = layout.size + most + 1

    def use_scratch(self, address: int, size: int) -> None:
        self._addresses |= {name: address + at for name, at in self._layout.offsets.items()}
        for part in self._parts.values():
            part.use_scratch(address + self._layout.size, size - self._layout.size)

    def enqueue(self, addresses: tuple[int, ...]) -> bool:
        self._addresses.update(zip(self._ports, addresses, strict=True))
        for index in range(len(self.plan.loaded)):
            if index not in self._parts:
                self._launch(index)
            elif not self._parts[index].enqueue(self._of_plan(index)):
                return False
        return True

    def run_directly(self, addresses: tuple[int, ...]) -> None:
        self._addresses.update(zip(self._ports, addresses, strict=True))
        for index in range(len(self.plan.loaded)):
            if index in self._parts:
                self._parts[index].run_directly(self._of_plan(index))
            else:
                self._launch(index)

    def profile(self, addresses: tuple[int, ...], profiler: Any) -> None:
        self._addresses.update(zip(self._ports, addresses, strict=True))
        for index, step in enumerate(self.plan.stages.steps):
            if isinstance(step, KernelStage):
                time = elapsed(self._stream, functools.partial(self._launch, index))
                profiler.report_layer_time(step.name, time)
            else:
                self._parts[index].profile(self._of_plan(index), profiler)

    def close(self) -> None:
        for part in self._parts.values():
            part.close()

    def _of_plan(self, index: int) -> tuple[int, ...]:
        plan = self._parts[index].plan
        return tuple(self._addresses[name] for name in (*plan.inputs, *plan.outputs))

    def _launch(self, index: int) -> None:
        step: Any = self.plan.stages.steps[index]
        addresses = [self._addresses[name] for name in step.reads + step.writes]
        if step.in_place and (result := addresses[len(step.reads)]) != addresses[0]:
            size = self._layout.bytes[step.reads[0]]
            call("cuMemcpyDtoDAsync", result, addresses[0], size, self._stream)
        self._launches[index](addresses, self._stream)


def _layout(program: Program, stages: Stages, given: InputShapes) -> Layout:
    about = program.description
    sizes = bind_sizes(stages.specs, dict(zip(about.inputs, given, strict=True)))
    if not all(condition.is_met(sizes) for condition in stages.conditions):
        raise TrtDslError(f"The engine can't take {show_shapes(given)}. Try another size.")

    def filled(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(substitute(value, sizes) for value in values)

    shapes = {name: filled(spec.shape) for name, spec in stages.specs.items()}
    counts = {
        name: math.prod(shapes[name]) * numpy_type(spec.dtype).itemsize
        for name, spec in stages.specs.items()
    }
    offsets = placed(stages, {k: n for k, n in counts.items() if k not in about.outputs})
    launches = {
        index: (filled(step.grid), filled(step.scalars))
        for index, step in enumerate(stages.steps)
        if isinstance(step, KernelStage)
    }
    size = max((at + aligned(counts[name]) for name, at in offsets.items()), default=0)
    return Layout(shapes, counts, offsets, size, launches)


def placed(stages: Stages, sizes: Mapping[str, int]) -> dict[str, int]:
    """An offset for each of `sizes` that a stage writes: the lowest that is free at that time."""
    last = {name: n for n, step in enumerate(stages.steps) for name in step.reads + step.writes}
    offsets: dict[str, int] = {}
    for index, step in enumerate(stages.steps):
        for name in (name for name in step.writes if name in sizes):
            at = 0
            for start, other in sorted((n, k) for k, n in offsets.items() if last[k] >= index):
                if at + sizes[name] > start:
                    at = max(at, start + aligned(sizes[other]))
            offsets[name] = at
    return offsets
