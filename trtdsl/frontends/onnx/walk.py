"""Running an ONNX graph on DSL Tensors, node by node, and gathering all that stands in the way."""

from __future__ import annotations

import dataclasses
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from trtdsl.errors import LayerError, TrtDslError, listing
from trtdsl.frontends.onnx.batch import FreeBatch
from trtdsl.frontends.onnx.file import FileError, OnnxFile, domain_of, graphs_in, opsets_of
from trtdsl.frontends.onnx.folding import fold
from trtdsl.frontends.onnx.registry import BY_DEFINITION, CONVERTERS
from trtdsl.frontends.onnx.sizes import Sizes
from trtdsl.frontends.onnx.values import Value, number
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import Scope, Source, entering
from trtdsl.graph.size import Symbolic
from trtdsl.graph.tensor import Tensor, index_of, next_serial, node_of
from trtdsl.weights.modules import join

_UNKNOWN: Any = object()
"""Stands for the result of a node that failed, so that the others can still be tried."""
_MOST_PROBLEMS = 20
_BAD_ARGUMENTS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError),
    *(ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError),
    onnx.defs.SchemaError,
)

_signature = cache(inspect.signature)


@dataclass(frozen=True)
class _Frame:
    """The graph, branch or function whose nodes are being run."""

    values: MutableMapping[str, Any]
    opset: int
    prefix: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)


class Walk:
    def __init__(
        self,
        file: OnnxFile,
        converters: Mapping[str, Callable[..., Any]],
        batch: FreeBatch | None,
    ) -> None:
        """Each of the user's `converters` takes a node, its inputs and its attributes."""
        self._file, self._converters, self._batch = file, converters, batch
        self._unsupported: dict[str, list[str]] = {}
        self._problems: list[str] = []
        self._extents: set[Symbolic] = set()
        self._data: set[Tensor] = set()

    def run(self, inputs: Mapping[str, Tensor]) -> list[Value]:
        self._data.update(inputs.values())
        results = self._graph(self._file.model.graph, _Frame(dict(inputs), self._file.opsets[""]))
        lines = [
            f"{kind} is not supported, at {listing(names, 3)}."
            for kind, names in self._unsupported.items()
        ]
        lines += self._problems[:_MOST_PROBLEMS]
        if more := self._problems[_MOST_PROBLEMS:]:
            lines.append(f"{len(more)} more nodes fail.")
        if self._unsupported:
            kind = next(iter(self._unsupported))
            example = f"converters={{{kind!r}: ...}}"
            lines.append(f"Give each a function in DSL, or the name of a plugin: {example}.")
        if lines:
            raise TrtDslError("\n  ".join([f"{self._file.path} can't be imported.", *lines]))
        return results

    def _graph(self, graph: onnx.GraphProto, frame: _Frame) -> list[Any]:
        frame.values.update({x.name: x for x in graph.initializer})
        frame.values.update({x.values.name: x for x in graph.sparse_initializer})
        return self._nodes(graph.node, [output.name for output in graph.output], frame)

    def _nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], frame: _Frame
    ) -> list[Any]:
        for index in self._needed(nodes, outputs):
            node = nodes[index]
            inputs = [self._value(name, frame) if name else None for name in node.input]
            name = join(frame.prefix, str(node.name or next(filter(None, node.output))))
            source = Source(str(self._file.path), index + 1, f"{node.op_type} {name!r}")
            results = self._node(node, inputs, name, source, frame)
            frame.values.update(zip(node.output, results, strict=False))
        return [self._value(name, frame) for name in outputs]

    def _needed(self, nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[int]:
        """The nodes that the outputs depend on: in the file's order, unless that reads ahead."""
        makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}

        def sources(names: Iterable[str]) -> list[int]:
            return [makers[name] for name in names if name in makers]

        reads: dict[int, list[int]] = {}
        waiting = sources(outputs)
        while waiting:
            if (at := waiting.pop()) not in reads:
                reads[at] = sources(_names_read(nodes[at]))
                waiting += reads[at]
        done: dict[int, None] = {}
        opened, waiting = set(), sorted(reads, reverse=True)
        while waiting:
            if not (missing := [at for at in reads[waiting[-1]] if at not in done]):
                done[waiting.pop()] = None
            elif waiting[-1] in opened:
                raise self._file.damaged("its nodes form a circle")
            else:
                opened.add(waiting[-1])
                waiting += missing
        return list(done)

    def _value(self, name: str, frame: _Frame) -> Any:
        if name not in frame.values:
            raise self._file.damaged(f"nothing makes the value {name!r}")
        if isinstance(stored := frame.values[name], onnx.TensorProto):
            frame.values[name] = self._file.array(stored)
        elif isinstance(stored, onnx.SparseTensorProto):
            frame.values[name] = self._file.dense(stored)
        return frame.values[name]

    def _node(
        self, node: NodeProto, inputs: list[Any], name: str, source: Source, frame: _Frame
    ) -> Sequence[Any]:
        """Layers that follow from sizes alone, as a grid of anchors does, are kept in FP32."""
        unknown, start = [_UNKNOWN] * len(node.output), next_serial()
        has_data = any(isinstance(x, Tensor) and x in self._data for x in inputs)
        try:
            with entering(Scope(name, None if has_data else "fp32", source)):
                results = self._convert(node, inputs, name, frame)
            if results is None:
                return unknown
            results = list(results) if isinstance(results, list | tuple) else [results]
            wanted = max(at for at, output in enumerate(node.output) if output) + 1
            require(len(results) >= wanted, f"It has {wanted} outputs, and gets {len(results)}.")
        except FileError:
            raise
        except TrtDslError as error:
            cause = str(error).split("\n  at ")[0].removeprefix(f"{_head(error, name)}: ")
            self._problems.append(f"{source.code}: {cause}")
            return unknown
        except _BAD_ARGUMENTS as error:
            if self._converter_for(node):
                raise  # the user's own code, which its traceback explains best
            cause = " ".join(str(error).split())[:200]
            self._problems.append(f"{source.code}: Its inputs or attributes don't fit ({cause}).")
            return unknown
        if node.op_type == "If":  # whose branch has named its layers, and may read any value
            return results
        results = _named(results, name, start)
        self._data.update(x for x in results if has_data and isinstance(x, Tensor))
        for sizes in (x for x in results if node.op_type == "Shape" and isinstance(x, Sizes)):
            self._extents.update(sizes.items.flat)
        return results

    def _converter_for(self, node: NodeProto) -> Callable[..., Any] | None:
        found = self._converters.get(f"{node.domain}.{node.op_type}")
        return found or self._converters.get(node.op_type)

    def _convert(self, node: NodeProto, inputs: list[Any], name: str, frame: _Frame) -> Any:
        kind, is_standard = node.op_type, not domain_of(node.domain)
        own = self._converter_for(node)
        function = self._file.functions.get((node.domain, kind, node.overload))
        is_built_in = is_standard and (kind in CONVERTERS or kind in BY_DEFINITION or kind == "If")
        attributes = self._attributes(node, frame)
        is_reached = not any(x is _UNKNOWN for x in inputs)
        if own:
            return own(node, inputs, attributes) if is_reached else None
        if function:
            return self._call(function, inputs, attributes, name, frame)
        if is_standard and is_reached:
            self._file.check_version(kind, frame.opset)
            known = fold(self._file, node, frame.opset, inputs, attributes, self._extents)
            if known is not None:
                return known
        if is_built_in:
            return self._built_in(node, inputs, attributes, name, frame) if is_reached else None
        label = kind if is_standard else f"{node.domain}.{kind}"
        self._unsupported.setdefault(label, []).append(name)
        return None

    def _attributes(self, node: NodeProto, frame: _Frame) -> dict[str, Any]:
        return {
            each.name: frame.attributes[each.ref_attr_name]
            if each.ref_attr_name
            else self._file.attribute(each)
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in frame.attributes
        }

    def _built_in(
        self,
        node: NodeProto,
        inputs: list[Any],
        attributes: dict[str, Any],
        name: str,
        frame: _Frame,
    ) -> Any:
        if node.op_type == "If":
            side = "then_branch" if number(inputs[0], "condition") else "else_branch"
            (branch,) = (each.g for each in node.attribute if each.name == side)
            values = ChainMap({}, frame.values)
            return self._graph(branch, dataclasses.replace(frame, values=values))
        if node.op_type in BY_DEFINITION:
            body = _definition(node, inputs, attributes, frame.opset)
            return self._call(body, inputs, attributes, name, frame)
        convert = CONVERTERS[node.op_type]
        parameters = _signature(convert).parameters
        if unknown := [key for key in attributes if key not in parameters]:
            raise LayerError(f"Its attribute {listing(unknown)} is not supported.")
        if self._batch:
            inputs = self._batch.loosened(node.op_type, inputs, attributes)
        facts = {"opset": frame.opset, "outputs": len(node.output)}
        return convert(*inputs, **attributes | {k: v for k, v in facts.items() if k in parameters})

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        name: str,
        frame: _Frame,
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        defaults = {each.name: self._file.attribute(each) for each in function.attribute_proto}
        opset = opsets_of(function).get("", frame.opset)
        inner = _Frame(values, opset, name, {**defaults, **attributes})
        return self._nodes(function.node, function.output, inner)


def _names_read(node: NodeProto) -> list[str]:
    """Its branches and loop bodies may read any value around them."""
    graphs = graphs_in(node)
    inner = [name for graph in graphs for each in graph.node for name in _names_read(each)]
    return [*node.input, *inner, *(x.name for graph in graphs for x in graph.output)]


def _definition(
    node: NodeProto, inputs: Sequence[Any], attributes: Mapping[str, Any], opset: int
) -> onnx.FunctionProto:
    """A standard operator as a function of simpler ones."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    if unknown := [key for key in attributes if key not in schema.attributes]:
        raise LayerError(f"Its attribute {listing(unknown)} is not supported.")
    if schema.has_context_dependent_function:
        call = helper.make_node(node.op_type, node.input, node.output, **attributes)
        body = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    else:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    defaults = [each.default_value for each in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_of(x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
    return helper.make_tensor_type_proto(code, [None] * x.ndim)


def _head(error: TrtDslError, name: str) -> str:
    """The start of a layer's message, if it only names the layer again."""
    head, found, _ = str(error).partition("': ")
    return f"{head}'" if found and name in head else ""


def _named(results: list[Any], name: str, start: int) -> list[Any]:
    """The layer that gives a node's result takes its name. Those that serve it stay under it."""
    makers = {node_of(x) for x in results if isinstance(x, Tensor)}
    if len(makers) != 1 or (maker := makers.pop()).serial < start:
        return results
    outputs = dataclasses.replace(maker, name=name).outputs
    return [outputs[index_of(x)] if isinstance(x, Tensor) else x for x in results]
