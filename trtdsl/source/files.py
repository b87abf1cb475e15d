"""Writing source and its weights, over no file whose content would be lost.

The weights' header has a digest of the source, by which an untouched pair is known.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file, write_file
from trtdsl.graph.graph import Graph
from trtdsl.source.arrays import are_equal
from trtdsl.weights.container import Contents, read_container, write_container

_SUFFIX = ".safetensors"


def write_files(
    path: Path, text: str, arrays: Mapping[str, Array], metadata: Mapping[str, Any]
) -> None:
    header = {"modules": {}, "metadata": metadata, "source": _digest(text.encode())}
    write_container(path.with_suffix(_SUFFIX), "weights", header, arrays)
    write_file(path, text.encode())


def check_not_read(path: Path, graph: Graph) -> None:
    weights = path.with_suffix(_SUFFIX)
    arrays = (array for node in graph.layers for array in node.op.arrays.values())
    labels = {found.label for array in arrays if (found := getattr(array, "checkpoint", None))}
    if weights.exists() and any(os.path.exists(x) and weights.samefile(x) for x in labels):
        raise TrtDslError(
            f"The weights of {path} would overwrite {weights}, which this network was read from. "
            "Give the source another name or folder."
        )


def check_nothing_is_lost(
    path: Path, text: str, arrays: Mapping[str, Array], metadata: Mapping[str, Any]
) -> None:
    weights = path.with_suffix(_SUFFIX)
    old = _contents(weights)
    if path.exists() and _digest(read_file(path)) not in (
        _digest(text.encode()),
        old.header.get("source"),
    ):
        raise _refusal(path)
    is_ours = "source" in old.header and path.exists()
    is_same = (
        (old.header.get("modules"), old.header.get("metadata")) == ({}, metadata)
        and old.tensors.keys() == arrays.keys()
        and all(are_equal(old.tensors[key], array) for key, array in arrays.items())
    )
    if weights.exists() and not is_ours and not is_same:
        raise _refusal(weights)


def _contents(path: Path) -> Contents:
    if not path.exists():
        return Contents({}, {}, {})
    try:
        return read_container(path)
    except TrtDslError:
        raise _refusal(path) from None


def _refusal(path: Path) -> TrtDslError:
    return TrtDslError(
        f"{path} exists, and isn't as to_python left it. Give the source another name or folder, "
        "or pass overwrite=True."
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
