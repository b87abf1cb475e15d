"""From an ONNX file to a Network."""

from typing import Any

from trtdsl.compile.profiles import with_multiples
from trtdsl.errors import LayerError, TrtDslError
from trtdsl.files import PathLike
from trtdsl.frontends.onnx import (  # noqa: F401 (they register)
    op_indexing,
    op_layers,
    op_math,
    op_pooling,
    op_resize,
    op_shapes,
)
from trtdsl.frontends.onnx.custom import custom_converters
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.frontends.onnx.idioms import restore_layers
from trtdsl.frontends.onnx.metadata import metadata_of
from trtdsl.frontends.onnx.ports import input_shapes, inputs_of, port_type
from trtdsl.frontends.onnx.values import layer_type, tensor
from trtdsl.frontends.onnx.walk import Walk
from trtdsl.graph.binding import named_part
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.scope import Scope, Source, entering
from trtdsl.graph.size import variable
from trtdsl.network import Network, graph_of, network_of


def read_model(path: PathLike, free_batch: bool, shape: Any, converters: Any) -> Network:
    file, net = OnnxFile(path), Network()
    shapes, batch = input_shapes(file, shape, free_batch)
    inputs = {}
    for name, port in inputs_of(file).items():
        with entering(Scope(name, None, Source(str(path), 0, f"input {name!r}"))):
            x = net.input(name, shapes[name], port_type(file, port))
            inputs[name] = x.to(layer_type(x.dtype))
    results = Walk(file, custom_converters(converters, file, inputs), batch).run(inputs)
    for port, result in zip(file.model.graph.output, results, strict=True):
        with entering(Scope(port.name, None, Source(str(path), 0, f"output {port.name!r}"))):
            try:
                y = tensor(result)
            except LayerError as error:
                raise TrtDslError(f"{path} can't give {port.name!r}. {error}") from None
            is_typed = port.type.tensor_type.elem_type
            net.output(port.name, y.to(port_type(file, port)) if is_typed else y)
    graph = graph_of(net)
    if batch:
        batch.check(graph, path)
    metadata = metadata_of(file)
    if "head" in metadata:
        graph = _in_strides(graph, metadata["stride"])
    return network_of(restore_layers(with_multiples(graph, [{}])), metadata)


def _in_strides(graph: Graph, stride: int) -> Graph:
    """A detector's sides are multiples of its stride, which the speed rewrites make use of."""
    sides = next(iter(graph.inputs.values())).shape[2:]
    parts = [named_part(side) for side in sides if not isinstance(side, int)]
    return specialise(graph, {name: stride * variable(name) for name, step in parts if step == 1})
