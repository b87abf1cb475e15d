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
from trtdsl.frontends.onnx.batch import FreeBatch
from trtdsl.frontends.onnx.custom import custom_converters
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.frontends.onnx.idioms import restore_layers
from trtdsl.frontends.onnx.metadata import metadata_of
from trtdsl.frontends.onnx.ports import Shapes, input_shapes, inputs_of, port_type
from trtdsl.frontends.onnx.values import layer_type, tensor
from trtdsl.frontends.onnx.walk import Walk
from trtdsl.graph.graph import Graph
from trtdsl.graph.scope import Scope, Source, entering
from trtdsl.graph.size import all_fixed
from trtdsl.network import Network, graph_of, network_of
from trtdsl.ops.padding import Pad
from trtdsl.passes.normalise.sink_transposes import is_channels_last, sink_transposes


def read_model(path: PathLike, free_batch: bool, shape: Any, converters: Any) -> Network:
    file = OnnxFile(path)
    (shapes, batch), metadata = input_shapes(file, shape, free_batch), metadata_of(file)
    if "head" in metadata:
        shapes = {name: _in_strides(sizes, metadata["stride"]) for name, sizes in shapes.items()}
        if all(isinstance(side, int) for sizes in shapes.values() for side in sizes[2:]):
            metadata |= {"size": next(iter(shapes.values()))[2:], "fit": "letterbox"}
    first = _graph(file, shapes, batch, converters)
    graph = with_multiples(first, [{}])
    if graph is not first and any(_pads_by_size(node.op) for node in first.layers):
        # With the multiples known, "same" padding is fixed, and a layer's own padding serves.
        shapes = {
            name: [size if isinstance(size, int) else str(size) for size in x.shape]
            for name, x in graph.inputs.items()
        }
        graph = _graph(file, shapes, batch, converters)
    graph = restore_layers(graph)
    return network_of(sink_transposes(graph) if is_channels_last(graph) else graph, metadata)


def _graph(file: OnnxFile, shapes: Shapes, batch: FreeBatch | None, converters: Any) -> Graph:
    net, inputs, path = Network(), {}, str(file.path)
    for name, port in inputs_of(file).items():
        with entering(Scope(name, None, Source(path, 0, f"input {name!r}"))):
            x = net.input(name, shapes[name], port_type(file, port))
            inputs[name] = x.to(layer_type(x.dtype))
    results = Walk(file, custom_converters(converters, file, inputs), batch).run(inputs)
    for port, result in zip(file.model.graph.output, results, strict=True):
        with entering(Scope(str(port.name), None, Source(path, 0, f"output {port.name!r}"))):
            try:
                y = tensor(result)
            except LayerError as error:
                raise TrtDslError(f"{path} can't give {port.name!r}. {error}") from None
            is_typed = port.type.tensor_type.elem_type
            net.output(port.name, y.to(port_type(file, port)) if is_typed else y)
    if batch:
        batch.check(graph_of(net), path)
    return graph_of(net)


def _in_strides(shape: list[int | str], stride: int) -> list[int | str]:
    """A detector's sides are multiples of its stride, which the speed rewrites make use of."""
    sides = [f"{stride}*{side}" if str(side).isidentifier() else side for side in shape[2:]]
    return [*shape[:2], *sides]


def _pads_by_size(op: object) -> bool:
    return isinstance(op, Pad) and not all_fixed(op.pad)
