"""Keeping a command from writing over anything that it reads."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trtdsl.backend import plugins
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike

_watchers: list[set[str]] = []


class Inputs:
    """Files, known by what they are and not by name, so that no link or spelling hides one."""

    def __init__(self, *paths: PathLike | None) -> None:
        self._files: dict[tuple[int, int], PathLike] = {}
        self._add([*paths, *plugins.libraries])

    def check(self, *outputs: PathLike | None) -> None:
        for output in filter(None, outputs):
            if (identity := _identity(output)) in self._files:
                raise TrtDslError(
                    f"{output} is also the input {self._files[identity]}. Write to another path."
                )

    @contextmanager
    def reading(self, *outputs: PathLike | None) -> Iterator[None]:
        """Add what the block opens or imports, and check the outputs before it and after.

        That finds the files beside a checkpoint, and those that the user's own code reads.
        """
        self.check(*outputs)
        _listen()
        modules, opened = set(sys.modules), set[str]()
        _watchers.append(opened)
        try:
            yield
        finally:
            _watchers.pop()
        new = [module for name, module in list(sys.modules.items()) if name not in modules]
        self._add([*opened, *(getattr(module, "__dict__", {}).get("__file__") for module in new)])
        self.check(*outputs)

    def _add(self, paths: Iterable[PathLike | None]) -> None:
        for path in filter(None, paths):
            if identity := _identity(path):
                self._files.setdefault(identity, path)


def _identity(path: PathLike) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(os.path.realpath(path))  # as writing does, even past a missing folder
        return status.st_dev, status.st_ino
    return None


@functools.cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_CREAT):
                _watchers[-1].add(os.fsdecode(path))

    sys.addaudithook(note)
