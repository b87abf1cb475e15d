"""An ONNX file and its external data, checked before anything is made from them."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_file
from trtdsl.optional import pip_install

OLDEST_OPSET, NEWEST_OPSET = 9, 29

_MAX_FILE = 2**31
"""Protobuf's own limit."""
_MAX_GROWTH, _SPARE_BYTES = 8, 2**30
"""Constants may take this many times the bytes of the model's files, and this much more."""
_MAX_NODES, _MAX_DEPTH = 500_000, 32


class FileError(TrtDslError):
    """A fault of the whole file, so that no more of its nodes are tried."""


class OnnxFile:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_file():
            raise FileError(f"{path} is not a file. Give the model's .onnx file.")
        start = read_file(path, 64)
        if start.startswith(b"version https://git-lfs"):
            raise FileError(f"{path} is a Git LFS pointer. Fetch the model with `git lfs pull`.")
        if (size := self.path.stat().st_size) > _MAX_FILE:
            raise FileError(
                f"{path} is over 2 GiB, which no ONNX file can be. If it holds a model's external "
                "data, give the .onnx file beside it."
            )
        try:
            self.model = onnx.ModelProto.FromString(read_file(path))
        except DecodeError:
            raise self.damaged("it can't be parsed") from None
        self.opsets = opsets_of(self.model)
        if not self.model.graph.output or "" not in self.opsets:
            raise self.damaged("it lacks a graph or an opset")
        self._check_opset(self.opsets[""])
        self.functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        if self._count(self.model.graph.node, {}, 0) > _MAX_NODES:
            raise self.damaged(f"it has over {_MAX_NODES:,} nodes, with its functions written out")
        self._bytes_left = _SPARE_BYTES + _MAX_GROWTH * size
        self._data_files: set[Path] = set()

    def damaged(self, cause: str) -> FileError:
        return FileError(
            f"{self.path} is cut off, damaged or not an ONNX model: {cause}. Copy or export it "
            "again."
        )

    def check_version(self, kind: str, opset: int) -> None:
        """An older opset will do for an operator that has not changed since."""
        is_old = opset < OLDEST_OPSET and onnx.defs.has(kind, OLDEST_OPSET)
        if is_old and onnx.defs.get_schema(kind, OLDEST_OPSET).since_version > opset:
            raise self._other_opset(opset)

    def _other_opset(self, opset: int) -> FileError:
        return FileError(
            f"{self.path} has opset {opset}, and trtdsl reads {OLDEST_OPSET} to {NEWEST_OPSET}. "
            "Export it with one of those, or use onnx.version_converter."
        )

    def _check_opset(self, opset: int) -> None:
        if not 0 < opset <= NEWEST_OPSET:
            raise self._other_opset(opset)
        if opset > onnx.defs.onnx_opset_version():
            raise FileError(
                f"{self.path} has opset {opset}, which onnx {onnx.__version__} doesn't know: "
                + pip_install("--upgrade", "onnx")
            )

    def _count(self, nodes: Iterable[NodeProto], counts: dict[Any, int], depth: int) -> int:
        """With each call of a function written out. `counts` has those seen so far."""
        if depth > _MAX_DEPTH:
            raise self.damaged(f"its functions nest over {_MAX_DEPTH} deep")
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) not in counts:
                body = self.functions[key].node if key in self.functions else ()
                counts[key] = 1 + self._count(body, counts, depth + 1)
            total += counts[key]
            total += sum(self._count(each.node, counts, depth + 1) for each in graphs_in(node))
        return total

    def count_bytes(self, count: int, name: str) -> None:
        """Called before a constant is made, as a few bytes of a file can ask for any size."""
        self._bytes_left -= max(count, 0)
        if self._bytes_left < 0:
            raise self.damaged(f"with {name!r}, its constants are far larger than the file")

    def array(self, tensor: TensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor = self._with_data(tensor)
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
            raise self.damaged(f"the tensor {tensor.name!r} can't be read ({error})") from None

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        self.count_bytes(math.prod(sparse.dims) * values.itemsize, sparse.values.name)
        try:
            array = np.zeros(sparse.dims, values.dtype)
            array.put(
                indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, sparse.dims),
                values,
            )
        except (ValueError, TypeError, IndexError) as error:
            raise self.damaged(f"a sparse tensor can't be read ({error})") from None
        return array

    def attribute(self, attribute: AttributeProto) -> Any:
        """Its value, with text for bytes that spell some, and arrays for tensors."""

        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(item) for item in value]
            if isinstance(value, bytes) and value.isascii() and b"\0" not in value:
                return value.decode()
            if isinstance(value, onnx.SparseTensorProto):
                return self.dense(value)
            return self.array(value) if isinstance(value, TensorProto) else value

        return plain(helper.get_attribute_value(attribute))

    def _with_data(self, tensor: TensorProto) -> TensorProto:
        place = {entry.key: entry.value for entry in tensor.external_data}
        file = self._data_file(place["location"])
        size, offset = file.stat().st_size, int(place.get("offset", 0))
        itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        length = int(place.get("length", math.prod(tensor.dims) * itemsize))
        if min(offset, length) < 0 or offset + length > size:
            raise FileError(
                f"{file} has {size:,} bytes, but the tensor {tensor.name!r} is to end at "
                f"{offset + length:,}. It is cut off, or another model's. Copy it again."
            )
        self._bytes_left += _MAX_GROWTH * size * (file not in self._data_files)
        self._data_files.add(file)
        self.count_bytes(length, tensor.name)
        read_file(file, 0)
        data = np.fromfile(file, np.uint8, length, offset=offset).tobytes()
        return TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
        )

    def _data_file(self, location: str) -> Path:
        """A model that is a link, as in a download cache, has the folder of its target too."""
        file = Path(os.path.realpath(self.path.parent / location))
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if os.path.isabs(location) or not any(map(file.is_relative_to, folders)):
            raise FileError(
                f"{self.path} keeps weights in {location!r}, outside its own folder, and trtdsl "
                "reads none from there. Save the model again with its data beside it."
            )
        if not os.path.isfile(file):
            raise FileError(
                f"{self.path} keeps weights in {location!r}, which is not beside it. Copy that "
                "file too."
            )
        return file


def graphs_in(node: NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name
