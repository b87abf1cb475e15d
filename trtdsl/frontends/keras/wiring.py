"""Calling a model's layers in order, on DSL Tensors."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtdsl import ops
from trtdsl.errors import LayerError, TrtDslError, listing
from trtdsl.frontends.archives import MAX_LAYERS
from trtdsl.frontends.keras.activations import activation
from trtdsl.frontends.keras.layers import converter_of
from trtdsl.frontends.keras.model import Layer, Link, decoded
from trtdsl.frontends.keras.supplied import call_supplied, supplied_for
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import Scope, Source, entering
from trtdsl.graph.spec import DTYPES, FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network

Call = tuple[list[Any], dict[str, Any]]


class Trace:
    def __init__(self, model: Layer, path: Path, supplied: Mapping[str, Any]) -> None:
        self._model, self._path, self._supplied = model, path, supplied
        self._calls = 0

    def network(self) -> Network:
        self._check_layers()
        net, model = Network(), self._model
        layers = {layer.name: layer for layer in model.layers}
        sources = model.layers[:1]
        if model.kind != "Sequential":
            sources = [layers[link.layer] for link in _ports(model, "input_layers")]
        inputs = [self._input(net, layer, index) for index, layer in enumerate(sources)]
        for name, y in self._run(model, inputs):
            taken, count = {*net.inputs, *net.outputs, "stream"}, len(net.outputs)
            net.output(f"{name}_{count}" if name in taken else name, y)
        return net

    def _check_layers(self) -> None:
        lacking = dict.fromkeys(
            f"{layer.name} ({layer.settings.get('function')})"
            if layer.kind == "TFOpLambda"
            else f"{layer.name} ({layer.kind})"
            for layer in self._model.leaves()
            if not supplied_for(layer, self._supplied) and not converter_of(layer)
        )
        if lacking:
            raise TrtDslError(
                f"{self._path} has layers that trtdsl lacks, and it runs no code from a file: "
                f"{listing(list(lacking), 20)}. Supply each by its name or its class's, as in "
                "models.load(path, custom_objects={name: lambda x: x / 255})."
            )

    def _input(self, net: Network, layer: Layer, index: int) -> Tensor:
        """Inputs share their batch. Other free sizes are named by their place."""
        settings, config = layer.settings, self._model.entry["config"]
        shape = settings.get("batch_shape") or settings.get("batch_input_shape")
        if not (shape := shape or decoded(dict(config).get("build_input_shape"))):
            raise TrtDslError(f"{self._path} has no input shape. Build the model, then save it.")
        free = [axis for axis, size in enumerate(shape) if size is None and axis]
        sides = "dhw"[-len(free) :] if len(free) <= 3 else [f"s{axis}_" for axis in free]
        names = {0: "n"} | {a: f"{s}{index or ''}" for a, s in zip(free, sides, strict=False)}
        sizes = [names[axis] if size is None else size for axis, size in enumerate(shape)]
        is_input, dtype = layer.kind == "InputLayer", settings.get("dtype")
        dtype = dtype if is_input and dtype in DTYPES and dtype not in FLOATS else "float32"
        with entering(Scope("", None, self._source(layer))):
            return net.input(layer.name if is_input else "input", sizes, dtype)

    def _run(self, model: Layer, inputs: list[Tensor]) -> list[tuple[str, Tensor]]:
        """The outputs, each with the name of its key or its layer."""
        if model.kind == "Sequential":
            for layer in model.layers:
                inputs = self._call(layer, ([inputs[0] if len(inputs) == 1 else inputs], {}))
            return [(model.layers[-1].name, y) for y in inputs]
        layers = {layer.name: layer for layer in model.layers}
        calls = {
            (layer.name, index): _arguments(node)
            for layer in model.layers
            for index, node in enumerate(layer.entry["inbound_nodes"])
        }
        sources = _ports(model, "input_layers")
        results = {(link.layer, 0): [x] for link, x in zip(sources, inputs, strict=True)}

        def key(link: Link, is_port: bool = False) -> tuple[str, int]:
            """Keras counts a model's making as its first call, though not everywhere."""
            layer = layers[link.layer]
            is_late = layer.is_model and model.release < (3,)
            is_late |= is_port and layer.kind == "Functional"
            return link.layer, max(link.call - is_late, 0)

        def value(link: Link) -> Tensor:
            return results[key(link)][link.result]

        needs = {call: [key(x) for x in _leaves(given, Link)] for call, given in calls.items()}
        for call in graphlib.TopologicalSorter(needs).static_order():
            if call not in results:
                results[call] = self._call(layers[call[0]], _mapped(calls[call], value))
        ports = model.entry["config"]["output_layers"]
        links = _ports(model, "output_layers")
        is_named = isinstance(ports, dict) and len(ports) == len(links)
        names = sorted(ports) if is_named else [link.layer for link in links]
        outputs = [results[key(link, True)][link.result] for link in links]
        return list(zip(names, outputs, strict=True))

    def _call(self, layer: Layer, call: Call) -> list[Tensor]:
        args, kwargs = call
        self._calls += 1
        if self._calls > MAX_LAYERS:
            raise ValueError(f"it calls over {MAX_LAYERS:,} layers")
        try:
            require(
                not kwargs.get("training"),
                "It is called with training=True, and an engine only does inference. Leave that "
                "out, and save the model again.",
            )
            kwargs = {k: v for k, v in kwargs.items() if v is not None and k != "training"}
            if layer.is_model:
                return [y for _, y in self._run(layer, list(_leaves(args, Tensor)))]
            with entering(Scope(layer.path, None, self._source(layer))):
                return list(_leaves(self._converted(layer, args, kwargs), Tensor))
        except LayerError as error:
            raise TrtDslError(f"{self._path}, {layer.kind} {layer.path!r}: {error}") from None

    def _converted(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if layer.kind not in ("InputLayer", "Identity"):
            args = _mapped(
                args, lambda x: ops.cast(x, "float32") if x.dtype == "uint8" else x, Tensor
            )
        if supplied := supplied_for(layer, self._supplied):
            return call_supplied(supplied, layer, args, kwargs)
        convert = converter_of(layer)
        assert convert is not None
        has_mask = list(_leaves(kwargs.get("mask"), Tensor))
        require(not has_mask, "It is given a mask. Supply it in custom_objects.")
        y = convert(layer, *args, **{k: v for k, v in kwargs.items() if k not in ("mask", "name")})
        return activation(layer, y, self._supplied)

    def _source(self, layer: Layer) -> Source:
        return Source(str(self._path), 0, f"{layer.kind} {layer.path!r}")


def _ports(model: Layer, side: str) -> list[Link]:
    return list(_leaves(_with_links(decoded(model.entry["config"][side])), Link))


def _arguments(node: Any) -> Call:
    """Keras 2 lists the first argument's tensors, each with the other arguments behind it."""
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return list(decoded(node["args"])), decoded(node["kwargs"])
    item = node = decoded(node)
    while not _is_link(item):
        item = next(iter(item.values() if isinstance(item, dict) else item))
    first = _with_links(node)
    is_single = isinstance(first, list) and len(first) == 1
    return [first[0] if is_single else first], _with_links(item[3] if len(item) > 3 else {})


def _is_link(value: Any) -> bool:
    is_long = isinstance(value, list | tuple) and len(value) in (3, 4)
    return is_long and isinstance(value[0], str) and isinstance(value[1], int)


def _with_links(value: Any) -> Any:
    if _is_link(value):
        return value[2] if value[0] == "_CONSTANT_VALUE" else Link(*value[:3])
    if isinstance(value, dict):
        return {key: _with_links(item) for key, item in value.items()}
    return type(value)(map(_with_links, value)) if type(value) in (list, tuple) else value


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    """In Keras's order, which sorts a dict by its keys."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _leaves(item, kind)


def _mapped(value: Any, function: Callable[[Any], Any], kind: type = Link) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(item, function, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, function, kind) for item in value)
    return value
