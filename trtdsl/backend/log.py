"""TensorRT's log, which is the only place where it says why something failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_log = logging.getLogger("trtdsl.tensorrt")
_log.addHandler(logging.NullHandler())
_own: ContextVar[tuple[list[str], ...]] = ContextVar("errors", default=())
"""The lists that take this thread's errors, from the outermost `with` block inwards."""
_outermost: dict[int, list[str]] = {}
"""Those of all threads that also take the errors of TensorRT's own threads."""

_HARMLESS = ("catchCudaError",)
"""TensorRT-RTX logs these as errors when it builds with no GPU."""


def make_logger(trt: Any) -> Any:
    severity = trt.ILogger.Severity
    levels = {severity.VERBOSE: logging.DEBUG, severity.INFO: logging.INFO}
    levels[severity.WARNING] = logging.WARNING

    def log(_: Any, kind: Any, message: str) -> None:
        level = levels.get(kind, logging.ERROR)
        if any(sign in message for sign in _HARMLESS):
            level = logging.DEBUG
        _log.log(level, "%s", message)
        if level == logging.ERROR:
            waiting = list(_outermost.values())  # with two, there is no telling whose it is
            for messages in _own.get() or (waiting if len(waiting) == 1 else ()):
                messages.append(message.strip())

    return type("Logger", (trt.ILogger,), {"log": log})()


@contextmanager
def errors_logged(*, any_thread: bool = True) -> Iterator[list[str]]:
    """The errors that TensorRT logs for this thread's work during the `with` block.

    Work that is handed to another thread has to take the `contextvars` along.
    """
    messages: list[str] = []
    if any_thread and not _own.get():
        _outermost[id(messages)] = messages
    token = _own.set((*_own.get(), messages))
    try:
        yield messages
    finally:
        _own.reset(token)
        _outermost.pop(id(messages), None)


def quote(messages: list[str]) -> str:
    shown = [
        text if len(text) < 600 else f"{text[:300]} ... {text[-300:]}"
        for text in dict.fromkeys(messages)
    ][:4] or ["(no message)"]
    return "".join(f"\n  TensorRT: {text}" for text in shown)
