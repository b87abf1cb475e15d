"""Running TensorRT's builder so that it shows its progress and Ctrl-C stops it."""

import contextvars
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_QUIET_SECONDS = 1.0


class Status:
    """One line on a terminal, which appears only once the work has taken a while."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._start = time.monotonic()

    def __rich__(self) -> Any:
        from rich.text import Text

        seconds = time.monotonic() - self._start
        return Text(f"{self.text} ({seconds:.0f} s)" if seconds > _QUIET_SECONDS else "", end="")


@contextmanager
def showing(text: str) -> Iterator[Status]:
    status = Status(text)
    if not (sys.stderr and sys.stderr.isatty()):
        yield status
        return
    from rich.console import Console
    from rich.live import Live

    with Live(status, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield status


def run_builder(
    trt: Any,
    builder: Any,
    network: Any,
    config: Any,
    owner: object,
    on_gpu: AbstractContextManager[None],
) -> Any:
    """The serialised plan, or None if the build failed. `owner` holds the network's weights.

    Ctrl-C returns at once. The builder stops at its next step, or in TensorRT 8 at its end.
    """

    def build(_: object) -> Any:
        with on_gpu:
            return builder.build_serialized_network(network, config)

    stop, worker = threading.Event(), ThreadPoolExecutor(1, "trtdsl-builder")
    with showing("Building the engine") as status:
        if hasattr(trt, "IProgressMonitor"):
            config.progress_monitor = _monitor(trt, status, stop)
        try:
            return worker.submit(contextvars.copy_context().run, build, owner).result()
        finally:
            stop.set()
            worker.shutdown(wait=False)


def _monitor(trt: Any, status: Status, stop: threading.Event) -> Any:
    steps: dict[str, int] = {}

    def phase_start(_: Any, name: str, parent: str | None, count: int) -> None:
        steps[name] = count

    def step_complete(_: Any, name: str, step: int) -> bool:
        status.text = f"Building the engine: {name}, step {step + 1} of {steps.get(name, '?')}"
        return not stop.is_set()

    methods = {"phase_start": phase_start, "step_complete": step_complete}
    return type("Monitor", (trt.IProgressMonitor,), methods | {"phase_finish": lambda *_: None})()
