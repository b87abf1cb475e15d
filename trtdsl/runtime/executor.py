"""Executor: a program, and its state on a GPU."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import Any

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.program.program import Program
from trtdsl.program.shapes import Port
from trtdsl.runtime.cuda import find_gpu
from trtdsl.runtime.loaded import LoadedPlan
from trtdsl.runtime.pool import Pool


class Executor:
    """It takes the GPU at its first call."""

    def __init__(self, program: Program, device: int = 0) -> None:
        self.program, self.device = program, device
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._release_pool: Any = lambda: None
        self._closed = False

    @property
    def inputs(self) -> Mapping[str, Port]:
        return self.program.description.inputs or self.plan.inputs

    @property
    def outputs(self) -> Mapping[str, Port]:
        return self.program.description.outputs or self.plan.outputs

    @property
    def plan(self) -> LoadedPlan:
        return self.pool.plan

    @property
    def pool(self) -> Pool:
        with self._lock:
            if self._closed:
                raise TrtDslError("The engine has been closed. Load it again.")
            if self._pool is None:
                self._pool = Pool(LoadedPlan(self.program, find_gpu(self.device)))
                self._release_pool = weakref.finalize(self, self._pool.close)
            return self._pool

    def run_to_host(self, inputs: Mapping[str, Any], poison: int | None = None) -> dict[str, Array]:
        return self.pool.run_to_host(inputs, poison)

    def close(self) -> None:
        with self._lock:
            self._closed, self._pool = True, None
        self._release_pool()

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
