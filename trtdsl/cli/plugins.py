"""`trtdsl plugins`."""

from fnmatch import fnmatch
from typing import Annotated

import typer

from trtdsl.backend.installing import this_machine
from trtdsl.backend.release import find_release
from trtdsl.cli import options as o
from trtdsl.plugins import creators


def plugins(
    pattern: Annotated[str, typer.Argument(help="A part of the names to show.")] = "",
    libraries: o.Libraries = None,
) -> None:
    found = [item for item in creators() if fnmatch(item.name.lower(), f"*{pattern.lower()}*")]
    for creator in found:
        namespace = f", namespace {creator.namespace}" if creator.namespace else ""
        print(f"{creator.name} (version {creator.version}{namespace})")
        for name, kind in creator.fields.items():
            print(f"  {name}: {kind}")
    print(f"{len(found)} creators in {(release := find_release())}.")
    if not release.capabilities.plugins:
        remedy = this_machine().remedy("classic")
        print(f"It can't build with plugins. Classic TensorRT can: {remedy}")
