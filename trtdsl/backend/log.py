"""TensorRT's log, which is the only place where it says why something failed."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_log = logging.getLogger("trtdsl.tensorrt")
_log.addHandler(logging.NullHandler())
_listeners: dict[int, tuple[int | None, list[str]]] = {}
"""Each with the thread that it listens to, or None for all."""
_lock = threading.Lock()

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
            with _lock:
                for thread, messages in _listeners.values():
                    if thread in (None, threading.get_ident()):
                        messages.append(message.strip())

    return type("Logger", (trt.ILogger,), {"log": log})()


@contextmanager
def errors_logged(*, any_thread: bool = True) -> Iterator[list[str]]:
    """The errors that TensorRT logs during the `with` block."""
    messages: list[str] = []
    with _lock:
        _listeners[id(messages)] = None if any_thread else threading.get_ident(), messages
    try:
        yield messages
    finally:
        with _lock:
            del _listeners[id(messages)]


def quote(messages: list[str]) -> str:
    shown = [
        text if len(text) < 600 else f"{text[:300]} ... {text[-300:]}"
        for text in dict.fromkeys(messages)
    ][:4] or ["(no message)"]
    return "".join(f"\n  TensorRT: {text}" for text in shown)
