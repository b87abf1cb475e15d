"""The zip that `torch.export.save` writes: a graph in JSON, and the bytes of each tensor."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.frontends.archives import check_claim, not_a, open_archive, read_member
from trtdsl.optional import torch

_SCHEMA = 8
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64"), 1)),
    **{6: "float16", 7: "float32", 8: "float64", 12: "bool", 13: "bfloat16"},
}
_STORES = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"
_SAVE_AGAIN = (
    "If you trust it, run torch.export.save(torch.export.load(path), new_path) on PyTorch 2.9 or "
    "later."
)


def dtype_of(code: int) -> Any:
    if code not in _DTYPES:
        raise TrtDslError(
            "The program has complex, FP8 or other unusual numbers. Export it in float32."
        )
    return getattr(torch, _DTYPES[code])


def read_program(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The program as plain data, and its weights and constants by name."""
    if not (head := read_file(path, 24)).startswith(b"PK"):
        raise not_a(path, head, "file of torch.export.save")
    with open_archive(path) as archive:
        members = {name.partition("/")[2] or name: name for name in archive.namelist()}
        _check_kind(path, members)

        @functools.cache
        def read(name: str) -> bytearray:
            return bytearray(read_member(archive, members[name]))

        program = json.loads(read("models/model.json"))
        if program["schema_version"]["major"] != _SCHEMA or read("byteorder") != b"little":
            raise TrtDslError(
                f"{path} is in a form that trtdsl doesn't know, from PyTorch "
                f"{program.get('torch_version')}. Load it there, and use trtdsl.from_torch."
            )
        tensors = {
            key: _tensor(
                path, key, entry, functools.partial(read, f"{folder}/{entry['path_name']}")
            )
            for store in _STORES
            for folder in [store.rpartition("/")[0]]
            for key, entry in json.loads(read(store))["config"].items()
        }
    check_claim(path, sum(x.numel() * x.element_size() for x in tensors.values()))
    return program, tensors


def _check_kind(path: Path, members: dict[str, str]) -> None:
    if "constants.pkl" in members:
        problem = (
            "is TorchScript, which holds code. If you trust it, save its weights with "
            "torch.save(torch.jit.load(path).state_dict(), new_path), or export the original "
            "module with torch.export."
        )
    elif "data.pkl" in members:
        problem = "is from torch.save, not torch.export.save. Rename it to end in .pt."
    elif "serialized_exported_program.json" in members or "data/weights/model.pt" in members:
        problem = f"is from PyTorch 2.8 or earlier, which pickled the weights. {_SAVE_AGAIN}"
    elif "models/model.json" not in members and "archive_format" in members:
        problem = "holds compiled code or several programs. Save one with torch.export.save."
    else:
        return
    raise TrtDslError(f"{path} {problem}")


def _tensor(path: Path, key: str, entry: Any, read: Callable[[], bytearray]) -> Any:
    if entry["use_pickle"]:
        raise TrtDslError(
            f"{key!r} in {path} is a pickled object, as a quantised tensor is, and trtdsl runs no "
            "code from a file. Export the model with plain tensors."
        )
    meta = entry["tensor_meta"]
    shape, strides = ([size["as_int"] for size in meta[part]] for part in ("sizes", "strides"))
    if not math.prod(shape):
        return torch.zeros(shape, dtype=dtype_of(meta["dtype"]))
    storage = torch.frombuffer(read(), dtype=dtype_of(meta["dtype"]))
    return storage.as_strided(shape, strides, meta["storage_offset"]["as_int"])
