"""The lanes of one loaded plan, and the course of one call through a lane."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.runtime.exchange import Library, OnDevice
from trtdsl.runtime.lane import Lane
from trtdsl.runtime.loaded import LoadedPlan
from trtdsl.runtime.streams import context_of, order


class Pool:
    """Each call that overlaps another gets a lane of its own."""

    def __init__(self, plan: LoadedPlan) -> None:
        self.plan = plan
        self.lanes: list[Lane] = []
        self._idle: list[Lane] = []
        self._changed = threading.Condition()
        self._calls = 0
        self._closed = False

    def run_to_host(self, inputs: Mapping[str, Any], poison: int | None = None) -> dict[str, Array]:
        with self._lane(inputs) as lane, self.plan.gpu.context:
            addresses = [lane.upload(name, data) for name, data in inputs.items()]
            lane.launch((*addresses, *lane.own_outputs(poison)))
            return lane.download()

    def run_on_device(
        self, inputs: Mapping[str, Array | OnDevice], library: Library, stream: int
    ) -> dict[str, Any]:
        """Run after the work on the inputs' streams, and before what is put on them next."""
        gpu = self.plan.gpu
        streams = {stream, *(data.stream for data in inputs.values() if isinstance(data, OnDevice))}
        callers = [(handle, context_of(handle, gpu)) for handle in streams]
        with self._lane(inputs) as lane:
            results = {
                name: library.allocate(gpu, shape, self.plan.outputs[name].dtype)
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
            self._changed.wait_for(lambda: not self._calls)
        with self.plan.gpu.context:
            while self.lanes:
                self.lanes.pop().close()
        self._idle.clear()
        self.plan.close()

    @contextmanager
    def _lane(self, inputs: Mapping[str, Array | OnDevice]) -> Iterator[Lane]:
        shapes = tuple(data.shape for data in inputs.values())
        with self._changed:
            if self._closed:
                raise TrtDslError("The engine has been closed. Load it again.")
            self._calls += 1
            ready = [lane for lane in self._idle if lane.has_shapes(shapes)] or self._idle
            if lane := ready[-1] if ready else None:
                self._idle.remove(lane)
        try:
            if lane is None or not lane.has_shapes(shapes):
                with self.plan.gpu.context:
                    if lane is None:
                        self.lanes.append(lane := Lane(self.plan))
                    lane.set_shapes(shapes)
            yield lane
        finally:
            with self._changed:
                self._calls -= 1
                self._idle += [lane] if lane else []
                self._changed.notify_all()
