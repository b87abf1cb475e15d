"""Safetensors files with a versioned JSON header of ours: the container of what trtdsl stores."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from trtdsl.arrays import Array, numpy_type
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, replacing

VERSIONS = {"weights": 1, "network": 1, "bundle": 1}


@dataclass(frozen=True)
class Contents:
    tensors: dict[str, Array]
    header: dict[str, Any]
    """Our header. It is empty in a file that another program wrote."""
    metadata: dict[str, str]
    """What other programs put in the file's metadata."""


def write_container(
    path: PathLike, format: str, header: Mapping[str, Any], tensors: Mapping[str, Array]
) -> None:
    text = json.dumps({"format": format, "version": VERSIONS[format], **header})
    contiguous = {key: np.asarray(array, order="C") for key, array in tensors.items()}
    metadata = {"trtdsl": text}
    if format == "bundle":
        metadata["checksum"] = _checksum(text, contiguous)
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def read_container(path: PathLike, *, tensors: bool = True) -> Contents:
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = dict(file.metadata() or {})
            arrays = {key: _tensor(file, key) for key in (file.keys() if tensors else ())}
        header = json.loads(text := metadata.pop("trtdsl", "{}"))
        is_newer = header and header["version"] > VERSIONS.get(header["format"], 0)
        has_checksum = tensors and header and header["format"] == "bundle" and not is_newer
        if has_checksum and metadata.get("checksum") != _checksum(text, arrays):
            raise ValueError("its checksum is wrong")
    except Exception as error:  # safetensors and json raise many types for a bad file
        raise TrtDslError(
            f"{path} is cut off or damaged ({error}). Download or copy it again."
        ) from None
    if is_newer:
        raise TrtDslError(
            f"{path} is in version {header['version']} of the {header['format']} format, written "
            "by a newer trtdsl. Upgrade trtdsl to read it."
        )
    return Contents(arrays, header, metadata)


def _checksum(header: str, tensors: Mapping[str, Array]) -> str:
    total = zlib.crc32(header.encode())
    for key, array in sorted(tensors.items()):
        total = zlib.crc32(f"{key}{array.shape}{array.dtype.name}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _tensor(file: Any, key: str) -> Array:
    if file.get_slice(key).get_dtype() == "BF16":
        numpy_type("bfloat16")  # safetensors asks NumPy for it by name
    return np.asarray(file.get_tensor(key))
