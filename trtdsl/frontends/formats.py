"""The formats that hold a whole model in one file, by the ending of its name."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.network import Network

_FRONT_ENDS = {".onnx": "onnx", ".keras": "keras", ".h5": "keras", ".hdf5": "keras", ".pt2": "pt2"}


def reader_of(source: object) -> Callable[..., Network] | None:
    """The front end's `from_NAME(path, **options)`, if there is one for this file."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = _FRONT_ENDS.get(Path(source).suffix.lower())
    return name and getattr(importlib.import_module(f"trtdsl.frontends.{name}"), f"from_{name}")  # type: ignore[return-value]


def read(reader: Callable[..., Network], path: Any, options: Mapping[str, Any]) -> Network:
    taken = list(inspect.signature(reader).parameters)[1:]
    if unknown := [name for name in options if name not in taken]:
        raise TrtDslError(
            f"A {Path(path).suffix} file has no option {listing(unknown)}. "
            f"It takes {listing(taken, 20) or 'none'}."
        )
    return reader(path, **options)
