"""Overlapping calls on threads, with their results in order."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from trtdsl.errors import TrtDslError

A = TypeVar("A")
B = TypeVar("B")

_PATIENCE = 0.5
"""The seconds that a stream which is left early waits for its source to finish an item."""


def overlapped(function: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[B]:
    """`map`, but several calls run at once. It reads at most twice `workers` items ahead.

    `Executor.map` would read all of them at once, which a camera or a large folder can't allow.
    They are read on a thread, so that no result waits for the next item.
    """
    if not isinstance(workers, int) or workers < 1:
        raise TrtDslError(f"workers must be a whole number of at least 1, not {workers!r}.")
    return _results(function, iter(items), workers)


def waiting(items: Iterable[A], most: int, fit: Callable[[list[A], A], bool]) -> Iterator[list[A]]:
    """Groups of the items that have arrived by the time that each is asked for. None waits to fill.

    They are read on a thread, `most` ahead. `fit` tells whether a group may take one more.
    """
    ready, changed = deque[A](), threading.Condition()
    ends: list[BaseException] = []

    def read(source: Iterator[A]) -> None:
        try:
            while not ends:
                item = next(source)
                with changed:
                    ready.append(item)
                    changed.notify_all()
                    changed.wait_for(lambda: len(ready) < most or ends)
        except BaseException as end:
            stop(end)

    def stop(end: BaseException) -> None:
        with changed:
            ends.append(end)
            changed.notify_all()

    reader = _reading(read, iter(items))
    del items
    try:
        while True:
            with changed:
                changed.wait_for(lambda: ready or ends)
                group: list[A] = []
                while ready and (not group or fit(group, ready[0])):
                    group.append(ready.popleft())
                changed.notify_all()
            if not group:
                break
            yield group
        if not isinstance(ends[0], StopIteration):
            raise ends[0]
    finally:
        _leave(lambda: stop(StopIteration()), reader)


def _results(function: Callable[[A], B], items: Iterator[A], workers: int) -> Iterator[B]:
    callers: list[threading.Thread] = []
    threads = ThreadPoolExecutor(
        workers, "trtdsl", lambda: callers.append(threading.current_thread())
    )
    pending = SimpleQueue[Future[B] | BaseException]()
    room, is_left = threading.Semaphore(2 * workers), threading.Event()

    def read(source: Iterator[A]) -> None:
        try:
            while room.acquire() and not is_left.is_set():
                pending.put(threads.submit(function, next(source)))
        except BaseException as end:  # which takes its turn behind the results
            del source  # which the error would keep, through its traceback
            pending.put(end)

    def stop() -> None:
        is_left.set()
        room.release()
        threads.shutdown(cancel_futures=True)

    reader = _reading(read, items)
    del items
    try:
        while isinstance(first := pending.get(), Future):
            result = first.result()
            room.release()
            yield result
        if not isinstance(first, StopIteration):
            raise first
    finally:
        _leave(stop, reader, *callers)


def _reading(read: Callable[[Iterator[A]], None], source: Iterator[A]) -> threading.Thread:
    """The caller lets go of the source, so that a video or a camera closes when the thread ends."""
    run = contextvars.copy_context().run
    (reader := threading.Thread(target=run, args=[read, source], daemon=True)).start()
    return reader


def _leave(stop: Callable[[], None], reader: threading.Thread, *others: threading.Thread) -> None:
    """The collector can close a stream on one of its own threads, which can't wait for itself."""
    if threading.current_thread() in (reader, *others):
        threading.Thread(target=stop, daemon=True).start()
    else:
        stop()
        reader.join(_PATIENCE)
