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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from trtdsl.backend import plugins
from trtdsl.cache import CacheEntry
from trtdsl.compile.check_fixed import check_fixed
from trtdsl.compile.origin import Origin
from trtdsl.compile.staging import build_program
from trtdsl.errors import TrtDslError, TrtDslWarning
from trtdsl.optional import has_torch
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.cuda import gpu_name
from trtdsl.version import CODE_DIGEST

_START = f"""import sys
sys.path[:] = sys.argv[1:]
from trtdsl.version import CODE_DIGEST
if CODE_DIGEST != {CODE_DIGEST!r}:
    sys.exit("trtdsl has changed on disk since this program started. Start the program again.")
from {__name__} import serve
serve()
"""
_NICENESS = 5
_LENGTH_BYTES = 8


class CancelledError(Exception):
    pass


@dataclass(frozen=True)
class _Job:
    origin: Origin
    shapes: InputShapes
    dynamic: Program
    unchecked: Program | None
    entry: CacheEntry | None
    gpu: str
    libraries: list[str]
    has_torch: bool


class Worker:
    """For one build."""

    _turn = threading.Lock()
    """One at a time for all engines, as each process takes memory on the host and on the GPU."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._cancelled = False

    @classmethod
    def forget_others(cls) -> None:
        """In a forked process, which has none of the threads that may have the turn."""
        cls._turn = threading.Lock()

    def build(
        self, origin: Origin, shapes: InputShapes, dynamic: Program, unchecked: Program | None
    ) -> tuple[Program, list[str]]:
        """The program, which is in the cache by now, and the warnings that its build gave."""
        if getattr(sys, "frozen", False) or not sys.executable:
            raise TrtDslError(
                "This program can't start Python. Give it a bundle that was saved with this shape "
                "on this kind of GPU."
            )
        here = gpu_name(origin.options.device), plugins.libraries, has_torch()
        job = _Job(origin, shapes, dynamic, unchecked, origin.cache_entry(shapes), *here)
        while not self._turn.acquire(timeout=0.05):
            if self._cancelled:
                raise CancelledError
        try:
            with tempfile.TemporaryFile() as output:
                status = self._run(job, output)
                output.seek(0)
                printed = output.read()
        finally:
            self._turn.release()
        if status:
            last = printed[-1000:].decode(errors="replace").splitlines()[-1:]
            raise TrtDslError(" ".join([f"Its builder ended with status {status}.", *last]))
        length = int.from_bytes(printed[-_LENGTH_BYTES:], "little")
        outcome, remarks = pickle.loads(memoryview(printed)[-_LENGTH_BYTES - length :])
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

    def _run(self, job: _Job, output: IO[bytes]) -> int:
        with self._lock:
            if self._cancelled:
                raise CancelledError
            process = self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the user's program, which may go on
            )
        assert process.stdin
        with suppress(OSError), process.stdin:  # a process that ends early breaks the pipe
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            process.wait()
        status = process.wait()
        if self._cancelled:
            raise CancelledError
        return status


def serve() -> None:
    """The process's own side. Its outcome, then that one's length, follow whatever was printed."""
    job: _Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    if sys.platform != "win32":
        os.nice(_NICENESS)
    outcome: Program | TrtDslError
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", TrtDslWarning)
        try:
            outcome = _do(job)
        except TrtDslError as error:
            outcome = error
    answer = pickle.dumps((outcome, [str(warning.message) for warning in caught]))
    with open(sys.stdout.fileno(), "wb") as output:
        output.writelines([answer, len(answer).to_bytes(_LENGTH_BYTES, "little")])
    os._exit(0)


def _do(job: _Job) -> Program:
    if not job.has_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    if job.gpu and gpu_name(job.origin.options.device) != job.gpu:
        raise TrtDslError(
            f"A new process doesn't find the {job.gpu} to check it on. Leave CUDA_VISIBLE_DEVICES "
            "as it was when the engine started."
        )
    for path in job.libraries:
        plugins.load_library(job.origin.options.release, path)
    graph, options = job.origin.fixed(job.shapes)
    built = ThreadPoolExecutor(1).submit(lambda: job.unchecked or build_program(graph, options, {}))
    if job.gpu:
        check_fixed(job.origin, job.shapes, job.dynamic, built)
    program = built.result()
    if job.entry:
        job.entry.write(program.plan)
    return replace(program, gpu=job.gpu)


def _end_with_the_parent() -> None:
    os.read(0, 1)  # which returns when the pipe closes, however the parent ended
    os._exit(1)
