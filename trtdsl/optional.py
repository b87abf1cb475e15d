"""Packages that only some of trtdsl needs. PyTorch is imported when first used."""

import importlib
import importlib.util
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, Any

from trtdsl.errors import TrtDslError

__all__ = [
    "F",
    "cuda_core",
    "has_torch",
    "is_installed",
    "is_torch_source",
    "is_torch_tensor",
    "pip_install",
    "torch",
]

_IMPORTING = threading.Lock()


class _LazyTorch:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not has_torch():
            raise TrtDslError(f"This needs PyTorch, which is not installed: {pip_install('torch')}")
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
else:
    torch = _LazyTorch("torch")
    F = _LazyTorch("torch.nn.functional")


def cuda_core(part: str = "") -> Any:
    """Its import takes a third of a second, and fails if two threads are at it."""
    with _IMPORTING:
        return importlib.import_module(f"cuda.core{part}")


def is_installed(package: str) -> bool:
    """A plain folder of that name, which Python would import as an empty package, doesn't count."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None


def pip_install(*packages: str) -> str:
    """The command, for a message. No index has trtdsl, so name packages and never its extras."""
    words = (sys.executable, "-m", "pip", "install", *packages)
    return " ".join(f'"{word}"' if re.search(r"[\s<>\[&()]", word) else word for word in words)


def has_torch() -> bool:
    return is_installed("torch")


def is_torch_source(file: str) -> bool:
    """Whether the file is one of PyTorch's own."""
    return file.startswith(os.path.dirname(str(sys.modules["torch"].__file__)) + os.sep)


def is_torch_tensor(value: object) -> bool:
    """Whether `value` is a PyTorch tensor. It never imports PyTorch to find out."""
    return hasattr(sys.modules.get("torch"), "Tensor") and isinstance(value, torch.Tensor)
