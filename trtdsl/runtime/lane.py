"""A lane: one execution context with its stream, buffers and CUDA graphs. One call at a time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdsl.arrays import Array, numpy_type
from trtdsl.build.log import errors_logged, quote
from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.spec import show
from trtdsl.runtime.cuda import call, driver
from trtdsl.runtime.exchange import OnDevice
from trtdsl.runtime.loaded import LoadedPlan
from trtdsl.runtime.memory import Buffer
from trtdsl.runtime.shapes import choose_range
from trtdsl.runtime.streams import capture, new_stream

_ALIGNMENT = 256
_MAX_GRAPHS = 16
_MAX_SHAPE_CHANGES = 100
"""TensorRT-RTX keeps some 20 kB of host memory for each, until the context is destroyed."""


class Lane:
    """Its methods need the GPU's context to be current."""

    def __init__(self, plan: LoadedPlan) -> None:
        self._plan, gpu = plan, plan.gpu
        self._context = plan.new_context()
        self.stream = new_stream()
        self.graph_launches = self._shape_changes = 0
        self._scratch = Buffer(gpu)
        self._device: dict[str, Buffer] = defaultdict(lambda: Buffer(gpu))
        self._pinned: dict[str, Buffer] = defaultdict(lambda: Buffer(gpu, pinned=True))
        self._input_shapes: list[tuple[int, ...]] | None = None
        self.output_shapes: dict[str, tuple[int, ...]] = {}
        self._graphs: dict[tuple[int, ...], Any] = {}
        """By the addresses they use. None stands for addresses that have been seen just once."""
        self._can_capture = not plan.description.has_loop
        self._known_shapes: set[tuple[tuple[int, ...], ...]] = set()

    @property
    def scratch_size(self) -> int:
        return self._scratch.size

    def has_shapes(self, shapes: list[tuple[int, ...]]) -> bool:
        return shapes == self._input_shapes

    def set_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        self._input_shapes = None
        self._drop_graphs()
        self._shape_changes += 1
        if self._shape_changes % _MAX_SHAPE_CHANGES == 0 and self._plan.release.is_rtx:
            self._renew_context()
        context, given = self._context, dict(zip(self._plan.inputs, shapes, strict=True))
        profile = choose_range(self._plan.inputs, given)
        with self._plan.lock, errors_logged() as errors:
            if profile != context.active_optimization_profile:
                context.set_optimization_profile_async(profile, self.stream)
            accepted = [context.set_input_shape(name, shape) for name, shape in given.items()]
            try:
                outputs = {k: tuple(context.get_tensor_shape(k)) for k in self._plan.outputs}
                scratch = self._plan.release.scratch_size(self._plan.engine, context)
            except (ValueError, RuntimeError):
                accepted.append(False)
        if not all(accepted) or errors:
            shown = ", ".join(f"{name} {show(shape)}" for name, shape in given.items())
            raise TrtDslError(f"The engine can't take {shown}. Try another size.{quote(errors)}")
        if unknown := [name for name, shape in outputs.items() if -1 in shape]:
            raise TrtDslError(
                f"The size of the output {unknown[0]!r} depends on the data. trtdsl can't "
                "run such a plan; use the program that it was built for."
            )
        self._scratch.reserve(max(scratch, 1))
        self._plan.release.set_scratch(context, self._scratch.address, self._scratch.size)
        self._input_shapes, self.output_shapes = shapes, outputs

    def upload(self, name: str, data: Array | OnDevice) -> int:
        """The address at which the engine can read an input."""
        dtype = numpy_type(self._plan.inputs[name].dtype)
        if isinstance(data, OnDevice) and data.address % _ALIGNMENT == 0:
            return data.address
        size = math.prod(data.shape) * dtype.itemsize
        self.synchronise()  # an earlier call may still be reading these buffers
        address = self._device[name].reserve(size)
        if isinstance(data, OnDevice):
            call("cuMemcpyDtoDAsync", address, data.address, size, self.stream)
        else:
            np.copyto(self._pinned[name].view(data.shape, dtype), data, casting="unsafe")
            call("cuMemcpyHtoDAsync", address, self._pinned[name].address, size, self.stream)
        return address

    def own_outputs(self, poison: int | None) -> list[int]:
        """Addresses for results that go to the host. `poison` fills them and the scratch first."""
        buffers = [self._device[name] for name in self.output_shapes]
        for buffer, (name, shape) in zip(buffers, self.output_shapes.items(), strict=True):
            buffer.reserve(math.prod(shape) * numpy_type(self._plan.outputs[name].dtype).itemsize)
        if poison is not None:
            for buffer in (*buffers, self._scratch):
                call("cuMemsetD8Async", buffer.address, poison, buffer.size, self.stream)
        return [buffer.address for buffer in buffers]

    def download(self) -> dict[str, Array]:
        views = {}
        for name, shape in self.output_shapes.items():
            view = self._pinned[name].view(shape, numpy_type(self._plan.outputs[name].dtype))
            source = self._device[name].address
            call("cuMemcpyDtoHAsync", view.ctypes.data, source, view.nbytes, self.stream)
            views[name] = view
        self.synchronise()
        return {name: view.copy() for name, view in views.items()}

    def launch(self, addresses: tuple[int, ...]) -> None:
        """Run on the inputs' and outputs' addresses: through a graph, once they come up again."""
        if addresses not in self._graphs or not self._can_capture:
            self._run_directly(addresses)
            self._remember(addresses, None)
            return
        if (graph := self._graphs.pop(addresses)) is None:
            graph = capture(self.stream, lambda: self._enqueue(addresses))
        if graph is None:
            self._can_capture = False
            warn(
                "This engine can't be captured in a CUDA graph, so each call launches every kernel."
            )
            self._run_directly(addresses)
            return
        self._remember(addresses, graph)
        call("cuGraphLaunch", graph, self.stream)
        self.graph_launches += 1

    def report_layers(self, addresses: tuple[int, ...], profiler: Any) -> None:
        """Run once outside a graph, with TensorRT timing each layer."""
        self._context.profiler = profiler
        self._run_directly(addresses)
        self.synchronise()

    def synchronise(self) -> None:
        call("cuStreamSynchronize", self.stream)

    def close(self) -> None:
        self._drop_graphs()
        with self._plan.lock:
            del self._context
        for buffer in (self._scratch, *self._device.values(), *self._pinned.values()):
            buffer.free()
        driver().cuStreamDestroy(self.stream)

    def _renew_context(self) -> None:
        fresh = self._plan.new_context()
        with self._plan.lock:
            self._context = fresh

    def _enqueue(self, addresses: tuple[int, ...]) -> bool:
        ports: Mapping[str, Any] = self._plan.inputs | self._plan.outputs
        with self._plan.lock:
            for name, address in zip(ports, addresses, strict=True):
                self._context.set_tensor_address(name, address)
            return bool(self._context.execute_async_v3(self.stream))

    def _run_directly(self, addresses: tuple[int, ...]) -> None:
        with self._plan.lock, errors_logged() as errors:
            if not self._enqueue(addresses):
                raise TrtDslError(f"{self._plan.release} failed to run the engine.{quote(errors)}")
        if (shapes := tuple(self._input_shapes or ())) not in self._known_shapes:
            self._known_shapes.add(shapes)
            if len(self._known_shapes).bit_count() == 1:  # new shapes may compile new kernels
                self._plan.save_kernels()

    def _remember(self, addresses: tuple[int, ...], graph: Any) -> None:
        self._graphs[addresses] = graph
        if len(self._graphs) > _MAX_GRAPHS:
            oldest = self._graphs.pop(next(iter(self._graphs)))
            if oldest is not None:
                driver().cuGraphExecDestroy(oldest)

    def _drop_graphs(self) -> None:
        """A graph holds what the context had worked out for the shapes of its time."""
        driver().cuStreamSynchronize(self.stream)
        for graph in self._graphs.values():
            if graph is not None:
                driver().cuGraphExecDestroy(graph)
        self._graphs.clear()
