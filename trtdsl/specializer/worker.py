"""The process in which a plan of fixed shapes is built, compiled and checked.

On a thread, the builder would hold up calls by keeping Python's lock, and a crash of TensorRT's
would end the user's program. `multiprocessing` would import the user's script again.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from trtdsl.backend import plugins
from trtdsl.cache import CacheEntry
from trtdsl.compile.fixed import build_fixed
from trtdsl.compile.origin import Origin
from trtdsl.errors import TrtDslError, TrtDslWarning
from trtdsl.optional import has_torch
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_ONE_AT_A_TIME = threading.Lock()
"""For all engines, as each process takes memory on the host and on the GPU."""
_NICENESS = 5


class CancelledError(Exception):
    pass


@dataclass(frozen=True)
class _Job:
    origin: Origin
    shapes: InputShapes
    dynamic: Program
    entry: CacheEntry | None
    libraries: list[str]
    has_torch: bool


class Worker:
    """For one build."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._cancelled = False

    def build(
        self, origin: Origin, shapes: InputShapes, dynamic: Program
    ) -> tuple[Program, list[str]]:
        """The program, which is in the cache by now, and the warnings that its build gave."""
        if getattr(sys, "frozen", False) or not sys.executable:
            raise TrtDslError("This program can't start Python. Ship a bundle that has the shape.")
        job = _Job(
            origin, shapes, dynamic, origin.cache_entry(shapes), plugins.libraries, has_torch()
        )
        while not _ONE_AT_A_TIME.acquire(timeout=0.05):
            if self._cancelled:
                raise CancelledError
        try:
            with tempfile.TemporaryFile() as log:
                outcome, remarks = self._run(job, log)
        finally:
            _ONE_AT_A_TIME.release()
        if isinstance(outcome, TrtDslError):
            raise outcome
        return outcome, remarks

    def cancel(self) -> None:
        """When it returns, the process has ended and its memory is free."""
        with self._lock:
            self._cancelled = True
            if self._process:
                self._process.kill()
                self._process.wait()

    def _run(self, job: _Job, log: IO[bytes]) -> tuple[Program | TrtDslError, list[str]]:
        with self._lock:
            if self._cancelled:
                raise CancelledError
            process = self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the user's program, which may go on
            )
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            outcome, remarks = pickle.load(process.stdout)
            return outcome, remarks
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            if self._cancelled:
                raise CancelledError from None
            log.seek(0)
            last = log.read().decode(errors="replace").splitlines()[-1:]
            raise TrtDslError(
                " ".join([f"Its builder ended with status {status}.", *last])
            ) from None
        finally:
            process.kill()
            with suppress(OSError):
                process.__exit__(None, None, None)
            process.wait()


def serve() -> None:
    """The process's own side: a job from standard input, and its outcome to standard output."""
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print
    job: _Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    if sys.platform != "win32":
        os.nice(_NICENESS)
    if not job.has_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    outcome: Program | TrtDslError
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", TrtDslWarning)
        try:
            for path in job.libraries:
                plugins.load_library(job.origin.options.release, path)
            outcome = build_fixed(job.origin, job.shapes, job.dynamic)
            if job.entry:
                job.entry.write(outcome.plan)
        except TrtDslError as error:
            outcome = error
    pickle.dump((outcome, [str(warning.message) for warning in caught]), answer)
    answer.flush()
    os._exit(0)


def _end_with_the_parent() -> None:
    os.read(0, 1)  # which returns when the pipe closes, however the parent ended
    os._exit(1)
