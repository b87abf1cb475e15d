"""Streams: ordering our work with the caller's, and replaying it as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.runtime.cuda import LEGACY_STREAM, Context, Gpu, call, driver

_NON_BLOCKING = 1
_NO_TIMING = 2
_PER_THREAD = 2
"""The last of the default streams' handles."""


def stream_handle(stream: Any) -> int:
    """The handle of a PyTorch, PyCUDA, CuPy or cuda-bindings stream."""
    for attribute in ("cuda_stream", "ptr", "handle"):
        stream = getattr(stream, attribute, stream)
    try:
        return int(stream)
    except (TypeError, ValueError):
        raise TrtDslError(f"stream must be a CUDA stream or its handle, not {stream!r}.") from None


def context_of(stream: int, gpu: Gpu) -> Context:
    """The context of a caller's stream. PyCUDA's is not the primary one.

    A default stream has the same handle on every GPU, and the current context may be another's.
    """
    status, handle = driver().cuStreamGetCtx(stream)
    is_elsewhere = not status and stream <= _PER_THREAD and int(call("cuCtxGetDevice")) != gpu.index
    return gpu.context if status or is_elsewhere else Context(handle)


def order(first: int, first_context: Context, then: int, then_context: Context) -> None:
    """Make the stream `then` wait for what has been put on `first` so far."""
    with first_context:
        event = call("cuEventCreate", _NO_TIMING)
        call("cuEventRecord", event, first)
    try:
        with then_context:
            call("cuStreamWaitEvent", then, event, 0)
    finally:
        driver().cuEventDestroy(event)


def elapsed(stream: int, enqueue: Callable[[], object]) -> float:
    """The milliseconds that the GPU takes for what `enqueue` puts on the stream."""
    start, end = (call("cuEventCreate", 0) for _ in range(2))
    try:
        call("cuEventRecord", start, stream)
        enqueue()
        call("cuEventRecord", end, stream)
        call("cuStreamSynchronize", stream)
        return float(call("cuEventElapsedTime", start, end))
    finally:
        for event in (start, end):
            driver().cuEventDestroy(event)


def new_stream() -> int:
    return int(call("cuStreamCreate", _NON_BLOCKING))


def capture(stream: int, enqueue: Callable[[], bool]) -> Any:
    """What `enqueue` puts on the stream, as a graph to launch. None if it can't be captured."""
    mode = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    call("cuStreamBeginCapture", stream, mode)
    try:
        enqueued = enqueue()
    finally:
        failed, graph = driver().cuStreamEndCapture(stream)
    if failed:
        return None
    try:
        return call("cuGraphInstantiate", graph, 0) if enqueued else None
    finally:
        driver().cuGraphDestroy(graph)


def capture_under_way(stream: int, context: Context) -> int | None:
    """If the caller is capturing this stream in a CUDA graph, the number of that capture."""
    if stream <= LEGACY_STREAM:
        return None
    with context:
        if not call("cuStreamIsCapturing", stream):
            return None
        return int(call("cuStreamGetCaptureInfo", stream)[1])


@contextmanager
def relaxed_capture(gpu: Gpu) -> Iterator[None]:
    """The GPU's context, in which this thread may allocate and wait while a capture is under way.

    In CUDA's default mode, that would break a capture on any thread of the process.
    """
    relaxed = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with gpu.context:
        former = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            call("cuThreadExchangeStreamCaptureMode", former)
