"""An engine's plans and lanes on one GPU, and the course of one call through a lane."""

from __future__ import annotations

import functools
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.cuda import Gpu, call, find_gpu
from trtdsl.runtime.exchange import Library, OnDevice
from trtdsl.runtime.lane import Lane
from trtdsl.runtime.loaded import Loaded, LoadedPlan
from trtdsl.runtime.memory import trim_heap
from trtdsl.runtime.staged import LoadedStages
from trtdsl.runtime.streams import capture_under_way, context_of, order, relaxed_capture


class ClosedError(TrtDslError):
    def __init__(self, message: str = "The engine has been closed. Load it again.") -> None:
        super().__init__(message)


class Pool:
    """Each call that overlaps another gets a lane of its own, whichever plan it runs."""

    def __init__(self, device: int) -> None:
        self.lanes: list[Lane] = []
        self._device = device
        self._plans: list[Loaded] = []
        self._idle: list[Lane] = []
        self._captured: dict[Hashable, Lane] = {}
        self._changed = threading.Condition()
        self._users = 0
        self._closed = False

    @functools.cached_property
    def gpu(self) -> Gpu:
        return find_gpu(self._device)

    def load(self, program: Program) -> Loaded:
        with self._kept_open(), relaxed_capture(self.gpu):
            stages, gpu = program.stages, self.gpu
            plan = LoadedStages(program, stages, gpu) if stages else LoadedPlan(program, gpu)
            self._plans.append(plan)
        return plan

    def unload(self, plan: Loaded) -> None:
        """Calls under way finish on it, and later ones get a ClosedError."""
        with self._changed:
            if self._closed or plan.is_captured or plan.is_unloaded:
                return
            plan.is_unloaded = True
            self._users += 1
        try:
            with relaxed_capture(self.gpu):
                for lane in list(self.lanes):
                    lane.forget(plan)
                self._plans.remove(plan)
                plan.close()
            trim_heap()
        finally:
            self.leave()

    def run_to_host(
        self, plan: Loaded, inputs: Mapping[str, Any], poison: int | None = None
    ) -> dict[str, Array]:
        with self._lane(plan, inputs) as lane, self.gpu.context:
            addresses = [lane.upload(name, data) for name, data in inputs.items()]
            lane.launch((*addresses, *lane.own_outputs(poison)))
            return lane.download()

    def run_on_device(
        self,
        plan: Loaded,
        inputs: Mapping[str, Array | OnDevice],
        library: Library,
        stream: int,
    ) -> dict[str, Any]:
        """Run after the work on the inputs' streams, and before what is put on them next."""
        gpu = self.gpu
        streams = {stream, *(data.stream for data in inputs.values() if isinstance(data, OnDevice))}
        callers = [(handle, context_of(handle, gpu)) for handle in streams]
        capture = capture_under_way(stream, dict(callers)[stream])
        with (
            self._lane(plan, inputs) if capture is None else self._lane_of(capture, plan, inputs)
        ) as lane:
            results = {
                name: library.allocate(gpu, shape, plan.outputs[name].dtype)
                for name, shape in lane.output_shapes.items()
            }
            for caller in callers:
                order(*caller, lane.stream, gpu.context)
            with gpu.context:
                addresses = [lane.upload(name, data) for name, data in inputs.items()]
                lane.launch((*addresses, *(address for _, address in results.values())))
                if not library.is_ordered:
                    lane.synchronise()
            for caller in callers:
                order(lane.stream, gpu.context, *caller)
        return {name: result for name, (result, _) in results.items()}

    def close(self) -> None:
        """Wait for the calls under way, then free everything."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._users)
        if self._plans or self.lanes:
            with relaxed_capture(self.gpu):
                if self._captured:
                    call("cuCtxSynchronize")  # the user's graphs run on streams unknown to us
                for lane in (*self.lanes, *self._captured.values()):
                    lane.close()
                for plan in self._plans:
                    plan.close()
        for items in (self.lanes, self._idle, self._captured, self._plans):
            items.clear()

    def take_lane(self, plan: Loaded | None = None, shapes: InputShapes = ()) -> Lane:
        """One that is set for these, if there is any. Give it back with `leave`."""
        with self._changed:
            self._enter()
            ready = [lane for lane in self._idle if lane.is_set_for(plan, shapes)] or self._idle
            if ready:
                self._idle.remove(lane := ready[-1])
                return lane
        try:
            with self.gpu.context:
                self.lanes.append(lane := Lane(self.gpu))
        except BaseException:
            self.leave()
            raise
        return lane

    @contextmanager
    def _lane(self, plan: Loaded, inputs: Mapping[str, Array | OnDevice]) -> Iterator[Lane]:
        shapes = tuple(data.shape for data in inputs.values())
        lane = self.take_lane(plan, shapes)
        try:
            with lane.lock:
                if plan.is_unloaded:
                    raise ClosedError
                if not lane.is_set_for(plan, shapes):
                    with self.gpu.context:
                        lane.set_for(plan, shapes)
                yield lane
        finally:
            self.leave(lane)

    @contextmanager
    def _lane_of(
        self, capture: int, plan: Loaded, inputs: Mapping[str, Array | OnDevice]
    ) -> Iterator[Lane]:
        """The user's graph may be replayed at any time, so nothing else ever uses its lane."""
        if not plan.can_capture or not all(isinstance(x, OnDevice) for x in inputs.values()):
            raise TrtDslError(
                "A CUDA graph can hold neither an engine that loops, as NMS does, nor an input "
                "that comes by way of the host. Make this call outside the capture."
            )
        shapes = tuple(data.shape for data in inputs.values())
        key = capture, plan, shapes
        with self._kept_open(), relaxed_capture(self.gpu):
            with self._changed:
                if plan.is_unloaded:
                    raise ClosedError
                plan.is_captured = True
            if (lane := self._captured.get(key)) is None:
                lane = self._captured[key] = Lane(self.gpu)
            if not lane.is_captured:
                lane.rehearse(plan, shapes)
                lane.is_captured = True
            yield lane

    @contextmanager
    def _kept_open(self) -> Iterator[None]:
        with self._changed:
            self._enter()
        try:
            yield
        finally:
            self.leave()

    def _enter(self) -> None:
        if self._closed:
            raise ClosedError
        self._users += 1

    def leave(self, lane: Lane | None = None) -> None:
        with self._changed:
            self._users -= 1
            self._idle += [lane] if lane else []
            self._changed.notify_all()
