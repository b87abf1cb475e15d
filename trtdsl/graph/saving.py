"""The saved network format: layers as JSON in the header of a safetensors file of their weights."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.graph.apply import make_node
from trtdsl.graph.conditions import require
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.op import OPS
from trtdsl.graph.scope import Source
from trtdsl.graph.size import SIZE_FUNCTIONS, Call, Shape, Symbolic, variable
from trtdsl.graph.spec import PRECISIONS
from trtdsl.graph.tensor import Node, Tensor, index_of, node_of
from trtdsl.weights import Parameter
from trtdsl.weights.container import read_container, write_container
from trtdsl.weights.sniff import sniff

MAX_LAYERS = 200_000
MAX_ELEMENTS = 2**40
"""Of a tensor that a layer makes, counting its fixed sizes."""
_MAX_SIZE_TEXT = 100_000


def save_graph(graph: Graph, metadata: Mapping[str, Any], path: PathLike) -> None:
    header, tensors = encode_graph(graph)
    write_container(path, "network", header | {"metadata": metadata}, tensors)


def can_be_saved(graph: Graph) -> bool:
    return not any(callable(value) for node in graph.layers for value in node.op.arguments.values())


def fingerprint(graph: Graph, weights: bool = True) -> str:
    """A digest of what the graph computes, or without `weights`, of its architecture."""
    header, tensors = encode_graph(graph)
    for entry in header["nodes"]:
        del entry["source"]
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in tensors.items():
        digest.update(repr((name, array.shape, array.dtype if weights else "")).encode())
        digest.update(
            np.ascontiguousarray(array).reshape(-1).view(np.uint8).data if weights else b""
        )
    return digest.hexdigest()


def encode_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    """Plain data, and the arrays that it names."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    tensors: dict[str, Array] = {}

    def refer(x: Tensor) -> list[int]:
        return [numbers[node_of(x)], index_of(x)]

    def describe(node: Node) -> dict[str, Any]:
        arguments = {}
        for role, value in node.op.arguments.items():
            if isinstance(value, np.ndarray):
                arguments[role] = _store(value, f"{node.name}:{role}", tensors)
            elif callable(value):
                raise TrtDslError(
                    f"The layer {node.name!r} holds a Python function, which a file can't. Replace "
                    f"the layer, or save the engine instead.\n  at {node.source}"
                )
            else:
                arguments[role] = encode_value(value)
        source = dataclasses.replace(node.source, file=os.path.basename(node.source.file))
        return {
            "op": node.op.tag,
            "name": node.name,
            "arguments": arguments,
            "inputs": [refer(x) for x in node.inputs],
            "precision": node.precision,
            "source": dataclasses.astuple(source),
        }

    header = {
        "nodes": [describe(node) for node in graph.nodes],
        "inputs": {name: refer(x) for name, x in graph.inputs.items()},
        "outputs": {name: refer(x) for name, x in graph.outputs.items()},
    }
    return header, {name: np.asarray(array) for name, array in tensors.items()}


def is_saved_network(path: PathLike) -> bool:
    """A bundle counts as one: it is a saved network with more in it."""
    return (
        os.path.isfile(path)
        and sniff(Path(path)) == "safetensors"
        and read_container(path, tensors=False).header.get("format") in ("network", "bundle")
    )


def load_graph(path: PathLike) -> tuple[Graph, dict[str, Any]]:
    """The graph and its metadata. Every layer is checked as if newly written."""
    if sniff(Path(path)) != "safetensors" or not is_saved_network(path):
        raise TrtDslError(
            f"{path} holds weights, not a saved network. Give it to a model builder, such as "
            "trtdsl.models.unet, or to trtdsl.load_weights."
        )
    contents = read_container(path)
    with decoding(path):
        return decode_graph(contents.header, contents.tensors), dict(contents.header["metadata"])


@contextmanager
def decoding(path: PathLike) -> Iterator[None]:
    """Blames the file for what goes wrong in making sense of its header."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        TrtDslError,
    ) as error:
        raise TrtDslError(
            f"{path} is damaged, or from a newer trtdsl. Save it again, or upgrade. Cause: {error}"
        ) from None


def decode_graph(header: Mapping[str, Any], tensors: Mapping[str, Array]) -> Graph:
    nodes: list[Node] = []

    def find(reference: list[int]) -> Tensor:
        return nodes[reference[0]].outputs[reference[1]]

    require(len(header["nodes"]) <= MAX_LAYERS, f"It has over {MAX_LAYERS:,} layers.")
    for entry in header["nodes"]:
        require(entry["op"] in OPS, f"It has a layer of the unknown kind {entry['op']!r}.")
        require(entry["precision"] in (None, *PRECISIONS), "A layer has an unknown precision.")
        arguments = {k: decode_value(v, tensors) for k, v in entry["arguments"].items()}
        op, reads = OPS[entry["op"]](**arguments), list(map(find, entry["inputs"]))
        source = Source(*entry["source"])
        nodes.append(make_node(op, reads, str(entry["name"]), entry["precision"], source))
        for spec in nodes[-1].specs:
            _check_limits(spec.shape)
    inputs, outputs = (
        {k: find(x) for k, x in header[side].items()} for side in ("inputs", "outputs")
    )
    require(all(isinstance(node_of(x).op, Input) for x in inputs.values()), "An input is a layer.")
    return Graph.of(inputs, outputs)


def _check_limits(shape: Shape) -> None:
    elements = math.prod(size for size in shape if isinstance(size, int))
    require(elements <= MAX_ELEMENTS, f"It claims a tensor of over {MAX_ELEMENTS:,} elements.")
    require(all(len(str(size)) <= _MAX_SIZE_TEXT for size in shape), "A size is too intricate.")


def _store(array: Array, spare_name: str, tensors: dict[str, Array]) -> dict[str, Any]:
    """Keep the array under its checkpoint key, once however many layers share it."""
    key = getattr(array, "key", None)
    name = key or spare_name
    kept = tensors.setdefault(name, array)
    if kept is not array and (kept.dtype != array.dtype or not np.array_equal(kept, array)):
        tensors[name := spare_name] = array
    return {"tensor": name, "key": key}


def encode_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, Symbolic):
        return {"sum": [[k, encode_value(factors)] for factors, k in value.terms]}
    if isinstance(value, Call):
        return {"call": encode_value((value.function, value.left, value.right))}
    return value


def decode_value(value: Any, tensors: Mapping[str, Array] = MappingProxyType({})) -> Any:
    match value:
        case list():
            return tuple(decode_value(item, tensors) for item in value)
        case {"tensor": name, "key": key}:
            return Parameter.of(tensors[name], key)
        case {"call": [function, left, right]}:
            operands = decode_value(left), decode_value(right)
            require(all(isinstance(n, int | float | Symbolic) for n in operands), "A size is bad.")
            return SIZE_FUNCTIONS[function](*operands)
        case {"sum": terms}:
            require(all(isinstance(k, int) for k, _ in terms), "A size is bad.")
            return sum(
                k * math.prod(variable(f) if isinstance(f, str) else _factor(f) for f in factors)
                for k, factors in terms
            )
    return value


def _factor(value: Mapping[str, Any]) -> Any:
    return decode_value({"call": value["call"]})
