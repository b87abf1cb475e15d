"""Chain: several programs in a row on one lane, whose results stay on the GPU between them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from trtdsl.arrays import Array, numpy_type
from trtdsl.runtime.cuda import call, driver
from trtdsl.runtime.exchange import OnDevice
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.lane import LARGE
from trtdsl.runtime.loaded import Loaded
from trtdsl.runtime.memory import ALIGNMENT, aligned
from trtdsl.runtime.pool import ClosedError, Pool
from trtdsl.runtime.streams import context_of, order

C = TypeVar("C", bound="Chain")


class Held(NamedTuple):
    """An array on the GPU. It lasts until its label is used again, or the chain ends."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    label: Hashable = None
    """Of the lane's buffer that it lies in."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def rows(self, start: int, count: int) -> Held:
        step = self.nbytes // self.shape[0]
        return Held(self.address + start * step, (count, *self.shape[1:]), self.dtype, self.label)


@dataclass(frozen=True)
class Pieces:
    """An array on the host whose elements, in order, lie in several."""

    shape: tuple[int, ...]
    parts: Sequence[Array]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.concatenate(self.parts, None, dtype=dtype).reshape(self.shape)


class Rows(NamedTuple):
    """Of each `step` rows of an array, `length` from the `first` on."""

    first: int
    length: int
    step: int


Item: TypeAlias = Array | OnDevice | Pieces


class Chain:
    """A context manager. Its programs' executors must have its pool.

    A label names one of the lane's buffers, so that each call has the same addresses as the last.
    """

    def __init__(self, pool: Pool) -> None:
        self.gpu, self._pool, self._is_idle = pool.gpu, pool, True
        self._sources: list[Any] = []
        """What the GPU may still be reading."""

    def __enter__(self: C) -> C:
        self._lane = self._pool.take_lane()
        self._pool.gpu.context.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.wait()
        finally:
            self._pool.gpu.context.__exit__()
            self._pool.leave(self._lane)

    def wait(self) -> None:
        if not self._is_idle:
            self._lane.synchronise()
        self._is_idle = True
        self._sources.clear()

    def empty(self, label: Hashable, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Held:
        size = math.prod(shape) * dtype.itemsize
        return Held(self._lane.reserve(label, size), shape, dtype, label)

    def release(self, *labels: Hashable) -> None:
        self.wait()
        for label in labels:
            self._lane.release(label)

    def clear(self, target: Held) -> Held:
        self._is_idle = False
        call("cuMemsetD8Async", target.address, 0, target.nbytes, self._lane.stream)
        return target

    def put(
        self, label: Hashable, items: Sequence[Item], dtype: np.dtype[Any], rows: Rows | None = None
    ) -> Held:
        """The items, which have one shape, stacked. One that is on the GPU stays where it lies.

        With `rows`, no others will be read, so they need not be sent.
        """
        gpu, stream, first = self._pool.gpu, self._lane.stream, items[0]
        self._is_idle = False
        self._sources += items
        for theirs in {item.stream for item in items if isinstance(item, OnDevice)}:
            if driver().cuStreamQuery(theirs)[0]:  # which is 0 if all of its work is done
                order(theirs, context_of(theirs, gpu), stream, gpu.context)
        if len(items) == 1 and isinstance(first, OnDevice):
            return Held(first.address, (1, *first.shape), dtype)
        stack = self.empty(label, (len(items), *first.shape), dtype)
        for index, item in enumerate(items):
            row = stack.rows(index, 1)
            if isinstance(item, OnDevice):
                call("cuMemcpyDtoDAsync", row.address, item.address, row.nbytes, stream)
                continue
            address = row.address
            for part in item.parts if isinstance(item, Pieces) else [item]:
                self._sources.append(data := np.ascontiguousarray(part, dtype))
                _upload(address, data, rows, stream)
                address += data.nbytes
        return stack

    def run(
        self, label: Hashable, executor: Executor, inputs: Sequence[Held], into: Held | None = None
    ) -> dict[str, Held]:
        """`into` is for the result of a program that has just one."""

        def work(plan: Loaded) -> dict[str, Held]:
            lane, shapes = self._lane, tuple([x.shape for x in inputs])
            with lane.lock:
                if plan.is_unloaded:
                    raise ClosedError
                self._is_idle = False
                lane.set_for(plan, shapes)
                results = dict.fromkeys(plan.outputs, into) if into else self._results(label, plan)
                given = self._aligned(label, inputs) if plan.needs_alignment else inputs
                lane.launch(tuple([x.address for x in (*given, *results.values())]))
            return results

        return executor.run(work)

    def get(self, values: Mapping[str, Held]) -> dict[str, Array]:
        """On the host. The small results of one run lie side by side, and come in one copy."""
        start = min(x.address for x in values.values())
        size = max(x.address + x.nbytes for x in values.values()) - start
        if size >= LARGE or len({x.label for x in values.values()}) > 1:
            return {name: self.copy(x, np.empty(x.shape, x.dtype)) for name, x in values.items()}
        staged = self._lane.pinned(size)
        self._download(staged, start)
        own = staged.copy()
        return {k: np.ndarray(x.shape, x.dtype, own, x.address - start) for k, x in values.items()}

    def copy(self, source: Held, target: Array) -> Array:
        """`target` is contiguous, and of the same size."""
        self._download(target, source.address)
        return target

    def _download(self, target: Array, address: int) -> None:
        self._is_idle = False
        call("cuMemcpyDtoHAsync", target.ctypes.data, address, target.nbytes, self._lane.stream)
        self.wait()

    def _results(self, label: Hashable, plan: Loaded) -> dict[str, Held]:
        places, size = [], 0
        for name, shape in self._lane.output_shapes.items():
            dtype = numpy_type(plan.outputs[name].dtype)
            places.append((name, size, shape, dtype))
            size += aligned(math.prod(shape) * dtype.itemsize)
        start = self._lane.reserve(label, size)
        return {name: Held(start + at, shape, dtype, label) for name, at, shape, dtype in places}

    def _aligned(self, label: Hashable, inputs: Sequence[Held]) -> list[Held]:
        given = list(inputs)
        for index, x in enumerate(inputs):
            if x.address % ALIGNMENT:
                given[index] = copy = self.empty((label, index), x.shape, x.dtype)
                call("cuMemcpyDtoDAsync", copy.address, x.address, x.nbytes, self._lane.stream)
        return given


def _upload(address: int, data: Array, rows: Rows | None, stream: int) -> None:
    if rows is None:
        call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, stream)
        return
    copy, places, row = driver().CUDA_MEMCPY2D(), driver().CUmemorytype, data.strides[0]
    copy.srcMemoryType, copy.srcHost = places.CU_MEMORYTYPE_HOST, data[rows.first :].ctypes.data
    copy.dstMemoryType, copy.dstDevice = places.CU_MEMORYTYPE_DEVICE, address + rows.first * row
    copy.srcPitch = copy.dstPitch = rows.step * row
    copy.WidthInBytes, copy.Height = rows.length * row, len(data) // rows.step
    call("cuMemcpy2DAsync", copy, stream)
