"""A lane: a stream with its buffers and executions. One call at a time."""

from __future__ import annotations

import math
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from trtdsl.arrays import Array, numpy_type
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.cuda import Gpu, call, driver
from trtdsl.runtime.exchange import OnDevice
from trtdsl.runtime.execution import Execution, PlanExecution
from trtdsl.runtime.loaded import Loaded, LoadedPlan
from trtdsl.runtime.memory import ALIGNMENT, Buffer
from trtdsl.runtime.staged import LoadedStages, StagedExecution
from trtdsl.runtime.streams import new_stream

LARGE = 2**20
"""From this many bytes on, the driver's own staging is faster: it sends while it copies."""
_MAX_EXECUTIONS = 8
_RETURNS, _HISTORY = 8, 256
"""A shape gets an execution of its own once it has made up 8 of the last 256 changes."""


class Lane:
    """The plans that run in it share its memory. Its methods need the GPU's context."""

    def __init__(self, gpu: Gpu) -> None:
        self.stream = new_stream()
        self.lock = threading.Lock()
        self.graph_launches = 0
        self.is_captured = False
        """Whether its work goes into a CUDA graph of the user's."""
        self._executions: list[Execution] = []
        """The one in use comes last, and the one unused for longest first."""
        self._changes: deque[InputShapes] = deque(maxlen=_HISTORY)
        self._set_for: tuple[Loaded, InputShapes] | None = None
        self._scratch = Buffer(gpu)
        self._device: dict[Hashable, Buffer] = defaultdict(lambda: Buffer(gpu))
        self._pinned: dict[Hashable, Buffer] = defaultdict(lambda: Buffer(gpu, pinned=True))

    @property
    def scratch_size(self) -> int:
        return self._scratch.size

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._executions[-1].output_shapes

    @property
    def _plan(self) -> Loaded:
        return self._executions[-1].plan

    def is_set_for(self, plan: Loaded | None, shapes: InputShapes) -> bool:
        return (plan, shapes) == self._set_for

    def set_for(self, plan: Loaded, shapes: InputShapes) -> None:
        self._set_for = None
        execution = self._execution_for(plan, shapes)
        self._executions.remove(execution)
        self._executions.append(execution)
        if execution.shapes != shapes:
            self._changes.append(shapes)
            execution.set_shapes(shapes)
        execution.work_in(self._scratch)
        self._set_for = plan, shapes

    def _execution_for(self, plan: Loaded, shapes: InputShapes) -> Execution:
        """A change of shape costs an execution its graphs, but a new one costs far more, once."""
        own = [execution for execution in self._executions if execution.plan is plan]
        for execution in own:
            if execution.shapes == shapes:
                return execution
        has_room = len(own) < _MAX_EXECUTIONS and plan.shares_ranges
        if own and not (has_room and self._changes.count(shapes) >= _RETURNS):
            return own[0]
        if isinstance(plan, LoadedStages):
            self._executions.append(StagedExecution(plan, self.stream))
        elif isinstance(plan, LoadedPlan):
            self._executions.append(PlanExecution(plan, self.stream))
        return self._executions[-1]

    def forget(self, plan: Loaded | None) -> None:
        """Close the executions of a plan, or with None of all, between two calls."""
        with self.lock:
            gone = [each for each in self._executions if plan in (None, each.plan)]
            self._executions = [each for each in self._executions if each not in gone]
            self._set_for = None
            for execution in gone:
                execution.drop_graphs()
        for execution in gone:
            execution.close()

    def reserve(self, label: Hashable, size: int) -> int:
        """Memory on the GPU, apart from that of the ports."""
        return self._device[label,].reserve(size)

    def release(self, label: Hashable) -> None:
        self._device[label,].free()

    def pinned(self, size: int) -> Array:
        return self._pinned[()].view((size,), np.dtype(np.uint8))

    def upload(self, name: str, data: Array | OnDevice) -> int:
        """The address at which the engine can read an input."""
        dtype = numpy_type(self._plan.inputs[name].dtype)
        if isinstance(data, OnDevice) and data.address % ALIGNMENT == 0:
            return data.address
        size = math.prod(data.shape) * dtype.itemsize
        self.synchronise()  # an earlier call may still be reading these buffers
        address = self._device[name].reserve(size)
        if isinstance(data, OnDevice):
            call("cuMemcpyDtoDAsync", address, data.address, size, self.stream)
        elif size >= LARGE and data.dtype == dtype and data.flags.c_contiguous:
            call("cuMemcpyHtoDAsync", address, data.ctypes.data, size, self.stream)
            self.synchronise()  # if the caller's array is pinned, it is still being read
        else:
            np.copyto(self._pinned[name].view(data.shape, dtype), data, casting="unsafe")
            call("cuMemcpyHtoDAsync", address, self._pinned[name].address, size, self.stream)
        return address

    def with_data(self, plan: Loaded, inputs: Mapping[str, Array]) -> tuple[int, ...]:
        """Set it for these inputs and upload them. Returns the addresses to launch it on."""
        self.set_for(plan, tuple(inputs[name].shape for name in plan.inputs))
        return *(self.upload(name, inputs[name]) for name in plan.inputs), *self.own_outputs(None)

    def rehearse(self, plan: Loaded, shapes: InputShapes) -> None:
        """Run on zeros, to have TensorRT do all that it leaves to a first run."""
        ports = zip(plan.inputs.items(), shapes, strict=True)
        zeros = {name: np.zeros(shape, numpy_type(port.dtype)) for (name, port), shape in ports}
        self.launch(self.with_data(plan, zeros))
        self.synchronise()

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
        results, staged = {}, {}
        for name, shape in self.output_shapes.items():
            target = results[name] = np.empty(shape, numpy_type(self._plan.outputs[name].dtype))
            if target.nbytes < LARGE:
                target = staged[name] = self._pinned[name].view(shape, target.dtype)
            source = self._device[name].address
            call("cuMemcpyDtoHAsync", target.ctypes.data, source, target.nbytes, self.stream)
        self.synchronise()
        for name, view in staged.items():
            np.copyto(results[name], view)
        return results

    def launch(self, addresses: tuple[int, ...]) -> None:
        if self.is_captured:
            self._executions[-1].run_directly(addresses)
        else:
            self.graph_launches += self._executions[-1].launch(addresses)

    def report_layers(self, addresses: tuple[int, ...], profiler: Any) -> None:
        self._executions[-1].profile(addresses, profiler)
        self.synchronise()

    def synchronise(self) -> None:
        if not self.is_captured:
            call("cuStreamSynchronize", self.stream)

    def close(self) -> None:
        self.forget(None)
        for buffer in (self._scratch, *self._device.values(), *self._pinned.values()):
            buffer.free()
        driver().cuStreamDestroy(self.stream)
