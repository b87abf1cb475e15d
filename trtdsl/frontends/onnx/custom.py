"""The user's own converters: a function in DSL, or the name of a TensorRT plugin."""

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from trtdsl import ops
from trtdsl.errors import LayerError, TrtDslError
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.frontends.onnx.ports import declared_shape, inputs_of
from trtdsl.frontends.onnx.sizes import Ratio, Sizes
from trtdsl.frontends.onnx.values import layer_type, tensor, type_name
from trtdsl.graph.conditions import require
from trtdsl.graph.tensor import Tensor


def custom_converters(
    given: Any, file: OnnxFile, inputs: Mapping[str, Tensor]
) -> dict[str, Callable[..., Any]]:
    """Each takes a node, its inputs and its attributes."""
    if not isinstance(given, Mapping) or not all(
        callable(how) or isinstance(how, str) for how in given.values()
    ):
        raise TrtDslError(
            "converters is a dict from an operator's type to a function, or to the name of a "
            "plugin. Give a plugin creator to trtdsl.plugins.register first."
        )
    return {
        kind: functools.partial(_plugin, how, file, inputs)
        if isinstance(how, str)
        else functools.partial(_function, how)
        for kind, how in given.items()
    }


def _function(
    function: Callable[..., Any],
    _: onnx.NodeProto,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> list[Any]:
    def given(x: Any) -> Any:
        if isinstance(x, Sizes) and not any(isinstance(item, Ratio) for item in x.items.flat):
            return x.items.tolist()
        return tensor(x) if isinstance(x, Sizes) else x

    try:
        inspect.signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise LayerError(
            f"Its converter must take {len(inputs)} inputs and the attributes {list(attributes)}: "
            f"{error}."
        ) from None
    result = function(*map(given, inputs), **attributes)
    results = list(result) if isinstance(result, list | tuple) else [result]
    require(
        all(isinstance(x, Tensor | np.ndarray) for x in results),
        f"Its converter must return Tensors or arrays, not {type(result).__name__}.",
    )
    return results


def _plugin(
    name: str,
    file: OnnxFile,
    ports: Mapping[str, Tensor],
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> Any:
    """Its fields are the node's attributes, and its outputs are as the file declares them."""
    sizes = {
        label: size
        for key, port in inputs_of(file).items()
        for label, size in zip(declared_shape(port) or (), ports[key].shape, strict=False)
    }
    graph = file.model.graph
    declared = {x.name: x for x in itertools.chain(graph.value_info, graph.output)}
    shapes, dtypes = [], []
    for output in node.output:
        shape = declared_shape(declared[output]) if output in declared else None
        if shape is None or any(isinstance(size, str) and size not in sizes for size in shape):
            raise LayerError(
                f"The file doesn't give the shape of {output!r}. Make its converter a function "
                f"that calls ops.plugin({name!r}, ..., shapes=...)."
            )
        shapes.append([sizes[size] if isinstance(size, str) else size for size in shape])
        dtypes.append(layer_type(type_name(declared[output].type.tensor_type.elem_type)))
    fields = dict(attributes)
    version, namespace = fields.pop("plugin_version", "1"), fields.pop("plugin_namespace", "")
    return ops.plugin(
        name,
        *(tensor(x) for x in inputs if x is not None),
        fields=fields,
        shapes=shapes,
        dtypes=dtypes,
        version=version,
        namespace=namespace,
    )
