"""The bundle: a saved network with an engine's programs in it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_file
from trtdsl.graph.saving import decoding
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes, as_shape
from trtdsl.weights.container import read_container, write_container
from trtdsl.weights.sniff import is_safetensors

SUFFIX = ".trtdsl"


@dataclass(frozen=True)
class Bundle:
    header: Mapping[str, Any]
    tensors: Mapping[str, Array]
    """With `header`, the network and how it was built."""
    main: Program
    fixed: Mapping[InputShapes, Program]


def has_bundle_suffix(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(SUFFIX)


def is_bundle(path: PathLike) -> bool:
    """Raises if it is a safetensors file that is damaged."""
    return (
        is_safetensors(read_file(path, 16))
        and read_container(path, tensors=False).header.get("format") == "bundle"
    )


def write_bundle(path: PathLike, bundle: Bundle) -> None:
    tensors, entries = dict(bundle.tensors), []
    for index, (shapes, program) in enumerate([((), bundle.main), *bundle.fixed.items()]):
        entries.append({"shapes": shapes, "gpu": program.gpu})
        tensors[_key(index, "plan")] = np.frombuffer(program.plan, np.uint8)
        tensors[_key(index, "kernels")] = np.frombuffer(program.kernels, np.uint8)
    write_container(path, "bundle", {**bundle.header, "programs": entries}, tensors)


def read_bundle(path: PathLike) -> Bundle:
    contents = read_container(path)
    header, tensors = contents.header, contents.tensors
    if header.get("format") != "bundle":
        raise TrtDslError(f"{path} is damaged, or no bundle. Copy it again, or build an engine.")
    programs = {}
    with decoding(path):
        for index, entry in enumerate(header["programs"]):
            plan, kernels = (tensors.pop(_key(index, x)).tobytes() for x in ("plan", "kernels"))
            shapes = tuple(map(as_shape, entry["shapes"]))
            programs[shapes] = Program.of(plan, str(entry["gpu"]), kernels)
        return Bundle(header, tensors, programs.pop(()), programs)


def _key(index: int, part: str) -> str:
    return f"trtdsl/programs/{index}/{part}"
