import itertools
import threading
from queue import SimpleQueue

import pytest

from trtdsl.runtime.overlap import overlapped, waiting


def test_a_result_does_not_wait_for_the_next_item():
    seen = threading.Semaphore(0)

    def camera():
        for frame in range(4):
            yield frame
            assert seen.acquire(timeout=10), "The frame's result is late."

    results = []
    for result in overlapped(lambda n: n * n, camera(), 3):
        results.append(result)
        seen.release()
    assert results == [0, 1, 4, 9]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_source_that_raises_loses_no_result(error):
    has_failed = threading.Event()

    def camera():
        yield from range(3)
        has_failed.set()
        raise error("unplugged")

    results = overlapped(lambda n: has_failed.wait(10) and n + 1, camera(), 3)
    assert list(itertools.islice(results, 3)) == [1, 2, 3]
    with pytest.raises(error, match="unplugged"):
        next(results)


def test_a_call_that_raises_does_so_in_its_turn():
    results = overlapped(lambda n: 6 // n, [3, 2, 0, 1], 3)
    assert list(itertools.islice(results, 2)) == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_stream_that_is_left_leaves_no_thread():
    before = set(threading.enumerate())
    results = overlapped(abs, itertools.count(), 2)
    assert next(results) == 0
    results.close()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("grouped", [False, True])
def test_a_kept_error_does_not_keep_the_source_open(grouped):
    """As a notebook keeps that of Ctrl-C, while its user opens the camera again."""
    is_closed = threading.Event()

    def camera():
        try:
            yield from itertools.count()
        finally:
            is_closed.set()

    stream = waiting(camera(), 4, lambda *_: True) if grouped else overlapped(abs, camera(), 2)
    next(stream)
    with pytest.raises(KeyboardInterrupt) as kept:
        stream.throw(KeyboardInterrupt)
    assert is_closed.wait(10), kept


@pytest.mark.parametrize("where", ["call", "source", "source of groups"])
def test_a_stream_may_be_closed_on_its_own_thread(where):
    """As the garbage collector does with one that was dropped."""
    is_paused, outcome = threading.Event(), SimpleQueue()

    def close(item):
        if item == 1:
            is_paused.wait(10)
            try:
                outcome.put(stream.close())
            except RuntimeError as error:
                outcome.put(error)
        return item

    if where == "call":
        stream = overlapped(close, range(9), 2)
    elif where == "source":
        stream = overlapped(abs, map(close, range(9)), 2)
    else:
        stream = waiting(map(close, range(9)), 4, lambda *_: True)
    assert next(stream) in (0, [0])
    is_paused.set()
    assert outcome.get(timeout=10) is None
