"""Running a node now, if it reads only constants and sizes. ONNX's own reference does the work."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from trtdsl.arrays import Array
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.frontends.onnx.sizes import ARITHMETIC, Ratio, Sizes, UndecidedError, items_of, sizes_of
from trtdsl.frontends.onnx.values import Value, layer_type, type_name
from trtdsl.graph.size import Symbolic, bounds
from trtdsl.graph.tensor import Tensor

_FIRST = slice(1)
_MOVES = {"Concat": slice(None), "Where": slice(1, None)} | dict.fromkeys(
    ("Expand", "Flatten", "Gather", "GatherElements", "Pad", "Reshape", "Slice"), _FIRST
)
_MOVES |= dict.fromkeys(("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), _FIRST)
_MOVES |= dict.fromkeys(("ScatterElements", "ScatterND"), slice(None, None, 2))
"""The operators that only move elements, and the inputs that those come from."""

_OTHERS = """
    Acos Acosh And ArgMax ArgMin Asin Asinh Atan Atanh CastLike ConstantOfShape Cos Cosh CumSum
    DequantizeLinear Erf Exp EyeLike GatherND IsInf IsNaN Log MatMul NonZero Not OneHot Or Pow Range
    ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Round Sigmoid Sign Sin Sinh Sqrt
    Sum Tan Tanh TopK Trilu Xor
"""
_FOLDED = {*_MOVES, *ARITHMETIC, *_OTHERS.split()}
"""None of them is random, runs a graph, or takes much longer than its result is large."""

_MOST_SIZES = 1024


def fold(
    file: OnnxFile,
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    extents: Collection[Symbolic],
) -> Sequence[Value] | None:
    """The node's results, or None if they take layers. `extents` are sizes of tensors."""
    known = [x for x in inputs if not isinstance(x, Tensor)]
    if node.op_type not in _FOLDED or len(known) < len(inputs):
        return None
    if not any(isinstance(x, Sizes) for x in known):
        return _run(file, node, opset, known, attributes)
    if any(x is not None and math.prod(x.shape) > _MOST_SIZES for x in known):
        return None
    try:
        if node.op_type in _MOVES:
            return _moved(file, node, opset, known, attributes)
        return [_computed(node.op_type, known, attributes, extents)]
    except UndecidedError:
        return None


def _run(
    file: OnnxFile,
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> list[Array]:
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    alone = helper.make_node(node.op_type, names, [f"y{n}" for n in range(len(node.output))])
    schema = onnx.defs.get_schema(node.op_type, opset)
    for key, value in attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = onnx.AttributeProto.INTS if value == [] else None
        alone.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    file.count_bytes(_growth(schema, alone, opset, given), node.name or node.output[0])
    port = helper.make_empty_tensor_value_info
    graph = helper.make_graph([alone], "alone", [*map(port, given)], [*map(port, alone.output)])
    evaluator = ReferenceEvaluator(graph, {"": opset})
    with np.errstate(all="ignore"):
        return list(map(np.asarray, evaluator.run(None, given)))


def _growth(schema: Any, node: onnx.NodeProto, opset: int, given: Mapping[str, Array]) -> int:
    """How many more bytes the results have than the largest input."""
    if node.op_type == "Range":  # whose length onnx infers only for some types
        start, limit, delta = (float(x.item()) for x in given.values())
        return int((limit - start) / delta) * given["x0"].itemsize
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    }
    data = {name: numpy_helper.from_array(x) for name, x in given.items() if x.size <= 64}
    opsets = [helper.make_opsetid("", opset)]
    total = 0
    for result in onnx.shape_inference.infer_node_outputs(
        schema, node, types, data, opset_imports=opsets
    ).values():
        count = math.prod(size.dim_value for size in result.tensor_type.shape.dim)
        total += count * helper.tensor_dtype_to_np_dtype(result.tensor_type.elem_type).itemsize
    return total - max(x.nbytes for x in given.values())


def _moved(
    file: OnnxFile,
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Array | Sizes | None],
    attributes: Mapping[str, Any],
) -> list[Array | Sizes]:
    """The operator moves each element's number in a list. Number 0 is a zero, for padding."""
    places, pool = list(inputs), [0]
    for index in range(len(inputs))[_MOVES[node.op_type]]:
        if (x := inputs[index]) is None:
            raise UndecidedError
        places[index] = len(pool) + np.arange(math.prod(x.shape)).reshape(x.shape)
        pool, dtype = [*pool, *items_of(x).flat], x.dtype
    is_filled = node.op_type == "Pad" and (opset < 11 or any(x is not None for x in inputs[2:3]))
    is_combined = attributes.get("reduction", "none") != "none"
    if is_filled or is_combined or any(isinstance(x, Sizes) for x in places):
        raise UndecidedError
    results = _run(file, node, opset, places, attributes)
    if any(result.size > _MOST_SIZES for result in results):
        raise UndecidedError
    return [sizes_of(np.array(pool, object)[result], dtype) for result in results]


def _computed(
    kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any], extents: Collection[Symbolic]
) -> Array | Sizes:
    dtype, rest = inputs[0].dtype, dict(attributes)
    if kind in ("Cast", "CastLike"):
        name = type_name(rest["to"]) if kind == "Cast" else inputs[1].dtype.name
        kind, inputs, dtype, rest = "Cast", inputs[:1], np.dtype(layer_type(name)), {}
    elif kind == "Clip" and rest:
        ends = [np.array(rest.pop(end)) if end in rest else None for end in ("min", "max")]
        inputs = [*inputs, *ends]
    elif kind == "ReduceProd" and inputs[0].ndim == 1 and not rest.get("noop_with_empty_axes"):
        total = functools.reduce(Ratio.__mul__, map(Ratio.of, inputs[0].items))
        return sizes_of([total] if rest.get("keepdims", 1) else total, dtype)
    if kind not in ARITHMETIC or any(rest.values()):
        raise UndecidedError
    is_comparison = kind.startswith(("Equal", "Greater", "Less"))

    def one(*items: Any) -> Any:
        if kind == "Equal" and items[0] in extents and isinstance(items[1], int) and items[1] < 1:
            return False  # as exporters ask of each size before an Expand
        if kind in ("Div", "Mod", "Reciprocal") and items[-1] not in extents:
            low, high = bounds(Ratio.of(items[-1]).top)
            if low < 0 <= high:
                raise UndecidedError
        return ARITHMETIC[kind](*(None if item is None else Ratio.of(item) for item in items))

    arrays = [np.array(None) if x is None else items_of(x) for x in inputs]
    return sizes_of(np.frompyfunc(one, len(arrays), 1)(*arrays), bool if is_comparison else dtype)
