"""Small ONNX files to test with, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from onnx import helper, numpy_helper

from trtdsl.compare.parser import _quietly


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def parsed(text, opset=17, **constants):
    """A model in ONNX's text form. A node is named after its first output, in capitals."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    for node in model.graph.node:
        node.name = node.output[0].upper()
    for name, value in constants.items():
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def saved(model, path):
    onnx.save(model, path)
    return path


def one_node(kind, shape, constants=(), opset=19, **attributes):
    """From x, of that shape, and the constants, to y."""
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", *names], ["y"], kind, **attributes)],
        "model",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(x, name)
            for x, name in zip(constants, names, strict=True)
            if name
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def by_onnx_runtime(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def exported(module, shape, path, opset=17, dynamic=True):
    """By PyTorch's TorchScript exporter, or with the opset "dynamo" by its newer one."""
    axes = {0: "n"} | {dim: "dhw"[dim + 3 - len(shape)] for dim in range(2, len(shape))}
    if opset == "dynamo":
        how = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),)} if dynamic else {}
        shape = (2, *shape[1:]) if dynamic else shape
    else:
        how = {"opset_version": opset, "dynamic_axes": {"x": axes} if dynamic else None}
    with _quietly():
        example = (torch.rand(shape),)
        torch.onnx.export(module, example, path, input_names=["x"], dynamo=opset == "dynamo", **how)
    return path
