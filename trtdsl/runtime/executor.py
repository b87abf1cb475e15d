"""Executor: a program, and its state on a GPU."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from trtdsl.arrays import Array
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes, Port
from trtdsl.runtime.exchange import Library
from trtdsl.runtime.lane import Lane
from trtdsl.runtime.loaded import Loaded
from trtdsl.runtime.pool import ClosedError, Pool
from trtdsl.runtime.streams import relaxed_capture

T = TypeVar("T")

_COMPANIONS = 256


class Executor:
    """It takes the GPU at its first call. With another's `pool`, the two share their memory."""

    def __init__(self, program: Program, device: int = 0, pool: Pool | None = None) -> None:
        self.program, self.device, self.pool = program, device, pool or Pool(device)
        self._close_pool = None if pool else weakref.finalize(self, self.pool.close)
        self._lock = threading.Lock()
        self._plan: Loaded | None = None
        self._closed = False
        self._companions: dict[Program, Executor] = {}

    @property
    def inputs(self) -> Mapping[str, Port]:
        return self.program.description.inputs or self.plan.inputs

    @property
    def outputs(self) -> Mapping[str, Port]:
        return self.program.description.outputs or self.plan.outputs

    @property
    def is_loaded(self) -> bool:
        return self._plan is not None

    @property
    def is_captured(self) -> bool:
        return (plan := self._plan) is not None and plan.is_captured

    @property
    def plan(self) -> Loaded:
        with self._lock:
            if self._closed:
                raise ClosedError
            if self._plan is None:
                self._plan = self.pool.load(self.program)
            return self._plan

    def warm_up(self, shapes: InputShapes) -> None:
        """Load a program of fixed shapes, so that no call has to wait for that."""
        with relaxed_capture(self.pool.gpu):
            plan, lanes = self.plan, max(len(self.pool.lanes), 1)
            plan.make_spare_contexts(lanes)
            if not all(cache.are_complete(shapes) for cache in plan.caches):
                with closing(Lane(plan.gpu)) as lane:
                    lane.rehearse(plan, shapes)

    def run_to_host(self, inputs: Mapping[str, Any], poison: int | None = None) -> dict[str, Array]:
        return self.run(lambda plan: self.pool.run_to_host(plan, inputs, poison))

    def run_on_device(
        self, inputs: Mapping[str, Any], library: Library, stream: int
    ) -> dict[str, Any]:
        return self.run(lambda plan: self.pool.run_on_device(plan, inputs, library, stream))

    def close(self) -> None:
        with self._lock:
            self._closed, plan, self._plan = True, self._plan, None
        if self._close_pool:
            self._close_pool()
        elif plan:
            self.pool.unload(plan)

    def beside(self, program: Program) -> Executor:
        """An executor with the same pool, for a program that runs in a chain with this one."""
        if (executor := self._companions.get(program)) is None:
            with self._lock:
                new = Executor(program, self.device, self.pool)
                executor = self._companions.setdefault(program, new)
                old = [self._companions.pop(key) for key in list(self._companions)[:-_COMPANIONS]]
            for each in old:
                each.close()
        return executor

    def run(self, work: Callable[[Loaded], T]) -> T:
        while True:
            plan = self._plan or self.plan
            if any(cache.is_overgrown for cache in plan.caches) and not plan.is_captured:
                self._shed_kernels(plan)
                continue
            try:
                return work(plan)
            except ClosedError:
                if plan is self._plan:  # else another thread has just put it away
                    raise

    def _shed_kernels(self, plan: Loaded) -> None:
        with self._lock:
            if plan is not self._plan:
                return
            self._plan = None
            for cache in plan.caches:
                cache.start_again()
        self.pool.unload(plan)

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
