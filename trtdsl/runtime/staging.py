"""Copying to and from pinned memory. On one thread, that can take longer than the engine."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np

from trtdsl.arrays import Array

_LEAST_PART = 2**19
"""In bytes."""
_MOST_PARTS = min(os.cpu_count() or 1, 8)
_helpers = ThreadPoolExecutor(8, "trtdsl-copier")


def copy(
    target: Array, source: Array, then: Callable[[int, int], object] = lambda *_: None
) -> None:
    """Fill a contiguous array. `then` gets the offset and size of each finished part, in order."""
    if (count := min(target.nbytes // _LEAST_PART, _MOST_PARTS)) < 2:
        _fill(target, source)
        then(0, target.nbytes)
        return
    arrays = (x.ravel() if source.flags.c_contiguous else x.squeeze() for x in (target, source))
    parts = list(zip(*(np.array_split(x, min(count, len(x))) for x in arrays), strict=True))
    jobs: dict[int, Future[None]] = {}
    try:
        with suppress(RuntimeError):  # an interpreter that is shutting down takes no new jobs
            for index, part in enumerate(parts[1:], 1):
                jobs[index] = _helpers.submit(_fill, *part)
        offset = 0
        for index, part in enumerate(parts):
            if index in jobs and not jobs[index].cancel():
                jobs[index].result()
            else:
                _fill(*part)
            then(offset, part[0].nbytes)
            offset += part[0].nbytes
    except BaseException:  # the caller may free the memory next
        wait([job for job in jobs.values() if not job.cancel()])
        raise


def _fill(target: Array, source: Array) -> None:
    np.copyto(target, source, casting="unsafe")
