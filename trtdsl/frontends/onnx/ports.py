"""The file's inputs and outputs: their types, and their sizes under names that the DSL takes."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from trtdsl.errors import LayerError, TrtDslError, listing, warn
from trtdsl.frontends.onnx.batch import FreeBatch
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.frontends.onnx.values import layer_type, type_name
from trtdsl.graph.conditions import MAX_SIZE
from trtdsl.graph.spec import DTYPES, DType, as_dtype

Shapes: TypeAlias = dict[str, list[int | str]]

_PLACEHOLDERS = ("?", "None", "none")


def inputs_of(file: OnnxFile) -> dict[str, onnx.ValueInfoProto]:
    """Older files list their weights as inputs too."""
    graph = file.model.graph
    stored = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    if not (inputs := {x.name: x for x in graph.input if x.name not in stored}):
        raise TrtDslError(f"{file.path} has no input, and a network needs one. Export it again.")
    return inputs


def port_type(file: OnnxFile, port: onnx.ValueInfoProto) -> DType:
    try:
        if not port.type.HasField("tensor_type"):
            raise LayerError("An engine takes and gives only tensors. Export it with those.")
        dtype = layer_type(name := type_name(port.type.tensor_type.elem_type))
    except LayerError as error:
        raise TrtDslError(f"{file.path} can't be imported, for {port.name!r}. {error}") from None
    if name == "float64":
        warn(f"TensorRT has no float64, so {port.name!r} of {file.path} is float32.")
    return as_dtype(name) if name in DTYPES else dtype


def input_shapes(file: OnnxFile, given: Any, free_batch: bool) -> tuple[Shapes, FreeBatch | None]:
    inputs = inputs_of(file)
    given = _by_input(given, list(inputs))
    declared = {name: declared_shape(port) for name, port in inputs.items()}
    shapes: Shapes = {}
    renamed: dict[str, int | str] = {}
    for name, shape in declared.items():
        if not inputs[name].type.HasField("tensor_type"):
            port_type(file, inputs[name])  # which refuses it
        if shape is None and name not in given:
            raise TrtDslError(f"{file.path} has no shape for the input {name!r}. Give shape=.")
        shapes[name] = list(given[name]) if shape is None else shape
        if shape is not None and name in given:
            _check_given(name, shape, given[name])
            renamed |= {a: b for a, b in zip(shape, given[name], strict=True) if isinstance(a, str)}
        if any(isinstance(size, int) and size > MAX_SIZE for size in shapes[name]):
            raise file.damaged(f"the input {name!r} has a size of over {MAX_SIZE:,}")
    for name, shape in shapes.items():
        if name in given:
            shapes[name] = list(given[name])
        else:
            shapes[name] = [renamed.get(str(size), size) for size in shape]
    return _freed(shapes) if free_batch else (shapes, None)


def declared_shape(port: onnx.ValueInfoProto) -> list[int | str] | None:
    """A size with no name of its own is named after its input and axis."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    shape: list[int | str] = []
    for axis, size in enumerate(port.type.tensor_type.shape.dim):
        name = re.sub(r"^[1-9]\d{0,5}\*", "", str(size.dim_param))
        multiple = str(size.dim_param).removesuffix(name)
        if name in _PLACEHOLDERS or not re.search(r"[^\W\d]", name):
            multiple, name = "", f"{port.name}_{axis}"
        name = re.sub(r"^(?=\d)|\W", "_", name, flags=re.A)
        name += "_" * keyword.iskeyword(name)
        shape.append(size.dim_value if size.dim_value > 0 else multiple + name)
    return shape


def _by_input(given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) and len(names) > 1:
        raise TrtDslError(f"Give shape as a dict by input name. They are {listing(names, 20)}.")
    shapes = given if isinstance(given, Mapping) else {names[0]: given}
    if unknown := [name for name in shapes if name not in names]:
        raise TrtDslError(f"There is no input {listing(unknown)}, only {listing(names, 20)}.")
    if not all(isinstance(shape, list | tuple) for shape in shapes.values()):
        raise TrtDslError(f'A shape is numbers and names, like ("n", 3, 512, 512), not {given!r}.')
    return shapes


def _check_given(name: str, declared: Sequence[int | str], given: Sequence[Any]) -> None:
    """Constants in the graph may stand for any size that the file fixes."""
    pairs = zip(declared, given, strict=False)
    if len(declared) != len(given) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise TrtDslError(
            f"The input {name!r} is {tuple(declared)} in the file, so it can't be {tuple(given)}. "
            "shape= changes only named sizes, and free_batch=True a fixed batch."
        )


def _freed(shapes: Shapes) -> tuple[Shapes, FreeBatch | None]:
    """The first input's first size is the batch, of each input that starts with that size."""
    first = next(iter(shapes.values()))
    if not first:
        raise TrtDslError("The first input is one number, so it has no batch. Drop free_batch.")
    if not isinstance(size := first[0], int):
        return shapes, None
    name, taken = "n", {str(each).split("*")[-1] for shape in shapes.values() for each in shape}
    while name in taken:
        name += "_"
    return {
        key: [name, *shape[1:]] if shape[:1] == [size] and (shape[1:] or shape is first) else shape
        for key, shape in shapes.items()
    }, FreeBatch(name, size)
