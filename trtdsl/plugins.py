"""TensorRT's plugin registry. `ops.plugin` puts one of its plugins into a network."""

from dataclasses import dataclass
from typing import Any

from trtdsl.backend import plugins
from trtdsl.backend.release import find_release
from trtdsl.files import PathLike

__all__ = ["Creator", "creators", "load_library", "register"]


@dataclass(frozen=True)
class Creator:
    name: str
    version: str
    namespace: str
    fields: dict[str, str]
    """The type of each field, such as "FLOAT32"."""


def creators() -> list[Creator]:
    found = [
        Creator(
            creator.name,
            creator.plugin_version,
            creator.plugin_namespace,
            {name: kind.name for name, kind in plugins.declared_fields(creator).items()},
        )
        for creator in find_release().creators()
    ]
    return sorted(found, key=lambda creator: (creator.name, creator.version))


def load_library(path: PathLike) -> None:
    """Add the plugins of a shared library, before building or loading. It runs that code."""
    plugins.load_library(find_release(), path)


def register(creator: Any) -> None:
    """Add a creator that is written in Python, and keep it alive."""
    plugins.register(find_release(), creator)
