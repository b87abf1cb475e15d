"""A program's state in one lane, with the CUDA graphs of its present shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from trtdsl.backend.capabilities import Fault
from trtdsl.backend.log import errors_logged
from trtdsl.errors import FaultError, RefusedShapeError, TrtDslError, warn
from trtdsl.graph.spec import show
from trtdsl.program.shapes import InputShapes, choose_range
from trtdsl.runtime.cuda import call, driver
from trtdsl.runtime.failures import failure
from trtdsl.runtime.loaded import Loaded, LoadedPlan
from trtdsl.runtime.memory import Buffer
from trtdsl.runtime.streams import capture, new_stream

_MAX_GRAPHS = 16
_MAX_SHAPE_CHANGES = 100
"""TensorRT-RTX keeps some 20 kB of host memory for each, until the context is destroyed."""


class Execution(ABC):
    """Its methods need the GPU's context to be current. Addresses are of inputs, then outputs."""

    def __init__(self, plan: Loaded, stream: int) -> None:
        self.plan, self._stream = plan, stream
        self.shapes: InputShapes | None = None
        self.output_shapes: dict[str, tuple[int, ...]] = {}
        self.scratch_needed = 0
        self._scratch: tuple[int, int] | None = None
        self._graphs: dict[tuple[int, ...], Any] = {}
        """By the addresses they use. None stands for addresses that have been seen just once."""

    @abstractmethod
    def prepare(self, shapes: InputShapes) -> None:
        """Work out `output_shapes` and `scratch_needed`."""

    @abstractmethod
    def use_scratch(self, address: int, size: int) -> None: ...

    @abstractmethod
    def enqueue(self, addresses: tuple[int, ...]) -> bool:
        """During a capture. Returns whether it worked."""

    @abstractmethod
    def run_directly(self, addresses: tuple[int, ...]) -> None: ...

    @abstractmethod
    def profile(self, addresses: tuple[int, ...], profiler: Any) -> None:
        """Run once outside a graph, timing each layer."""

    @abstractmethod
    def close(self) -> None:
        """Call `drop_graphs` first, while nothing else uses the stream."""

    def set_shapes(self, shapes: InputShapes) -> None:
        self.shapes = self._scratch = None
        self.drop_graphs()
        self.prepare(shapes)
        self.shapes = shapes

    def work_in(self, scratch: Buffer) -> None:
        """The stream's other executions share this memory, and may have made it grow and move."""
        if self._scratch != (scratch.address, scratch.size):
            self.drop_graphs()
            scratch.reserve(max(self.scratch_needed, 1))
            self._scratch = scratch.address, scratch.size
            self.use_scratch(*self._scratch)

    def launch(self, addresses: tuple[int, ...]) -> bool:
        """Run, and return whether that was by a graph.

        A graph is made when the addresses come up for the second time.
        """
        if not self.plan.wants_graphs:
            self.run_directly(addresses)
            return False
        is_repeated, graph = addresses in self._graphs, self._graphs.pop(addresses, None)
        if graph is None and is_repeated and self.plan.can_capture:
            graph = self._capture(addresses)
        if graph is None:
            self.run_directly(addresses)
        self._remember(addresses, graph)
        if graph is not None:
            call("cuGraphLaunch", graph, self._stream)
        return graph is not None

    def _capture(self, addresses: tuple[int, ...]) -> Any:
        if (graph := capture(self._stream, lambda: self.enqueue(addresses))) is None:
            self.plan.can_capture = False
            warn(
                "This engine can't be captured in a CUDA graph, so each call launches every kernel."
            )
        return graph

    def _remember(self, addresses: tuple[int, ...], graph: Any) -> None:
        self._graphs[addresses] = graph
        if len(self._graphs) > _MAX_GRAPHS:
            oldest = self._graphs.pop(next(iter(self._graphs)))
            if oldest is not None:
                driver().cuGraphExecDestroy(oldest)

    def drop_graphs(self) -> None:
        """A graph holds what the context had worked out for the shapes and memory of its time."""
        driver().cuStreamSynchronize(self._stream)
        for graph in self._graphs.values():
            if graph is not None:
                driver().cuGraphExecDestroy(graph)
        self._graphs.clear()


class PlanExecution(Execution):
    """One of TensorRT's execution contexts."""

    plan: LoadedPlan

    def __init__(self, plan: LoadedPlan, stream: int) -> None:
        super().__init__(plan, stream)
        self._context: Any = None
        self._specialises: bool | None = None
        self._shape_changes = 0
        # TensorRT's own block the default stream, so another thread's work would break a capture.
        self._side_streams = [new_stream() for _ in range(plan.engine.num_aux_streams)]

    def prepare(self, shapes: InputShapes) -> None:
        given = dict(zip(self.plan.inputs, shapes, strict=True))
        context = self._context_for(given)
        profile = choose_range(self.plan.inputs, given)
        with self.plan.lock, errors_logged(any_thread=False) as errors:
            if profile != context.active_optimization_profile:
                context.set_optimization_profile_async(profile, self._stream)
            accepted = [context.set_input_shape(name, shape) for name, shape in given.items()]
            try:
                outputs = {k: tuple(context.get_tensor_shape(k)) for k in self.plan.outputs}
                self.scratch_needed = self.plan.release.scratch_size(self.plan.engine, context)
            except (ValueError, RuntimeError):
                accepted.append(False)
        if not all(accepted) or errors:
            shown = ", ".join(f"{name} {show(shape)}" for name, shape in given.items())
            problem = f"The engine can't take {shown}. Try another size."
            raise failure(problem, errors, RefusedShapeError)
        if unknown := [name for name, shape in outputs.items() if -1 in shape]:
            raise TrtDslError(
                f"The size of the output {unknown[0]!r} depends on the data. trtdsl can't "
                "run such a plan; use the program that it was built for."
            )
        self.output_shapes = outputs

    def use_scratch(self, address: int, size: int) -> None:
        self.plan.release.set_scratch(self._context, address, size)

    def enqueue(self, addresses: tuple[int, ...]) -> bool:
        ports = self.plan.inputs | self.plan.outputs
        with self.plan.lock:
            for name, address in zip(ports, addresses, strict=True):
                self._context.set_tensor_address(name, address)
            if self._side_streams:
                self._context.set_aux_streams(self._side_streams)
            return bool(self._context.execute_async_v3(self._stream))

    def run_directly(self, addresses: tuple[int, ...]) -> None:
        with self.plan.lock, errors_logged() as errors:
            if not self.enqueue(addresses):
                raise failure(f"{self.plan.release} failed to run the engine.", errors, FaultError)
        if self.plan.kernels:
            self.plan.kernels.have_run(self.shapes)

    def profile(self, addresses: tuple[int, ...], profiler: Any) -> None:
        self._context.profiler = profiler
        self.run_directly(addresses)

    def close(self) -> None:
        with self.plan.lock:
            del self._context
        for stream in self._side_streams:
            driver().cuStreamDestroy(stream)

    def _context_for(self, shapes: Mapping[str, tuple[int, ...]]) -> Any:
        self._shape_changes += 1
        leaks = Fault.SHAPE_CHANGE_LEAK in self.plan.release.capabilities.faults
        is_due = leaks and self._shape_changes % _MAX_SHAPE_CHANGES == 0
        specialise = self.plan.may_specialise(shapes)
        if is_due or specialise != self._specialises:
            with self.plan.lock:
                self._context, self._specialises = self.plan.new_context(specialise), specialise
        return self._context
