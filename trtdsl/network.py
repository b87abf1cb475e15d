"""Network: the front that joins writing, editing, evaluating, saving and building a graph."""

from __future__ import annotations

import copy
import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from trtdsl.arrays import Array, to_numpy
from trtdsl.compile.example import read_example
from trtdsl.compile.options import Options, Rewrites
from trtdsl.compile.origin import Origin
from trtdsl.compile.pipeline import build, resolve
from trtdsl.compile.profiles import check_shapes, choose_profile
from trtdsl.compile.refit import refit, resolve_like
from trtdsl.compile.staging import has_kernels
from trtdsl.engine import Engine, dispatcher_of, engine_of
from trtdsl.errors import TrtDslError, check_choice, warn
from trtdsl.files import PathLike
from trtdsl.graph import editing
from trtdsl.graph.apply import check_tensors, make_node, operator
from trtdsl.graph.binding import by_name, one_or_all
from trtdsl.graph.conditions import require
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.layer import Layer, Selection, describe, matching, select
from trtdsl.graph.replay import specialise
from trtdsl.graph.saving import decode_graph, encode_graph, load_graph, save_graph
from trtdsl.graph.scope import calling_line
from trtdsl.graph.size import Size
from trtdsl.graph.spec import PRECISIONS, Precision, as_dtype
from trtdsl.graph.summary import summarise
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.promotion import cast
from trtdsl.optional import is_torch_tensor
from trtdsl.passes.normalise.plain_forms import without_kernels
from trtdsl.program.shapes import ManyShapes, Shapes
from trtdsl.source import write_python
from trtdsl.specializer.dispatcher import Dispatcher


class Network:
    """Named inputs, named outputs, and the layers between. An edit returns a new Network."""

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        """Plain data, such as class names, that is kept in saved networks and engines."""
        self._inputs: dict[str, Tensor] = {}
        self._outputs: dict[str, Tensor] = {}
        self._graph: Graph | None = None
        self._sample: Mapping[str, Array] | None = None

    # Writing

    @operator
    def input(self, name: str, shape: Sequence[Size | str], dtype: Any = "float32") -> Tensor:
        """Add an input. A size given as a name, like "h", is chosen at build or run time.

        "32*h" is such a size that must be a multiple of 32.
        """
        self._check_name(name)
        op = Input.of(shape, as_dtype(dtype))
        (self._inputs[name],) = make_node(op, (), name, None, calling_line()).outputs
        self._graph = self._sample = None
        return self._inputs[name]

    @operator
    def output(self, name: str, x: Tensor) -> None:
        self._check_name(name)
        check_tensors(x)
        self._outputs[name], self._graph = x, None

    @operator
    def __call__(self, *inputs: Tensor, **named: Tensor) -> Any:
        """Use this network as a part of another."""
        graph = graph_of(self)
        given = by_name(graph.inputs, inputs, named)
        require(
            all(isinstance(x, Tensor) for x in given.values()),
            "A Network is called on Tensors, inside another. To run it on data, use its evaluate "
            "or build_engine.",
        )
        given = {name: cast(x, graph.inputs[name].dtype) for name, x in given.items()}
        return one_or_all(editing.inline(graph, given))

    # Looking

    @property
    def inputs(self) -> dict[str, Tensor]:
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, Tensor]:
        return dict(self._outputs)

    @property
    def layers(self) -> list[Layer]:
        """The layers that the outputs depend on, in running order."""
        return self.find()

    def find(self, pattern: str = "*", *, kind: str = "*") -> list[Layer]:
        """The layers whose name and kind match, as in `find("up*", kind="conv*")`."""
        return [describe(node) for node in matching(graph_of(self).layers, pattern, kind)]

    def summary(self, shape: Shapes = None) -> None:
        """Print the layers, shapes, parameters and FLOPs, the last for `shape` or the default."""
        graph = graph_of(self)
        sized = specialise(graph, choose_profile(graph, shape).opt)
        print(summarise(graph if shape is None else sized, sized))

    def __repr__(self) -> str:
        return f"<Network: {', '.join(self._inputs)} -> {', '.join(self._outputs)}>"

    # Editing

    def update(self, layers: Selection, **arguments: Any) -> Network:
        """Change arguments of layers, as in `update(resizes, align_corners=False)`."""
        return self._edited(editing.update, layers, arguments)

    def replace(self, layers: Selection, function: Callable[..., Any]) -> Network:
        """Put `function(*inputs)` in the place of each layer."""
        return self._edited(editing.replace, layers, function)

    def insert_after(self, layers: Selection, function: Callable[..., Any]) -> Network:
        """Pass the result of each layer, or of an input, through `function`."""
        return self._edited(editing.insert_after, layers, function, inputs_too=True)

    def remove(self, layers: Selection) -> Network:
        """Take layers out. What read one now reads its first input."""
        return self._edited(editing.remove, layers)

    def with_precision(self, layers: Selection, precision: Precision) -> Network:
        """Fix the precision of layers, whatever the engine's."""
        check_choice("precision", precision, PRECISIONS)
        return self._edited(editing.set_precision, layers, precision)

    def expose(self, **outputs: str | Layer) -> Network:
        """Add outputs, as in `expose(features="down2")`. A pattern stands for its last layer."""
        for name in outputs:
            self._check_name(name)
        return self._with_outputs(graph_of(self).outputs, outputs)

    def cut(self, **outputs: str | Layer) -> Network:
        """Keep only what these outputs need, as in `cut(c4="layer3", c5="layer4")`."""
        return self._with_outputs({}, outputs)

    # Running and saving

    def evaluate(self, *inputs: Any, **named: Any) -> Any:
        """The result by PyTorch on the CPU: tensors for tensors, else NumPy arrays."""
        graph = _complete(self)
        given = by_name(graph.inputs, inputs, named)
        arrays = {name: to_numpy(value) for name, value in given.items()}
        check_shapes(graph, {name: array.shape for name, array in arrays.items()})
        results = evaluate(graph, arrays)
        if tensors := [value for value in given.values() if is_torch_tensor(value)]:
            return one_or_all({name: x.to(tensors[0].device) for name, x in results.items()})
        return one_or_all({name: to_numpy(x) for name, x in results.items()})

    def build_engine(
        self,
        shape: ManyShapes = None,
        precision: Precision = "fp16",
        *,
        tf32: bool = True,
        verify: bool = True,
        example: Any = None,
        rewrites: Rewrites = True,
        refittable: bool = False,
        cache: bool = True,
        tensorrt: Literal["classic", "rtx"] | None = None,
        device: int = 0,
        optimization_level: int = 3,
        specialize: bool | None = None,
        compute_capability: str | None = None,
    ) -> Engine:
        """Build an engine for a shape, a Range, a list of those, or by default a wide range.

        Inputs and outputs keep their types; `precision` is that of the layers between. `tf32`
        lets FP32 convolutions and matrix products round their inputs to 10 bits. With `verify`, a
        GPU and PyTorch, the engine is checked against `evaluate`: on noise, and on an `example` of
        your inputs. `rewrites` is True for the usual speed-ups, False, a list of names, or "tune"
        to time them on this GPU. Classic TensorRT builds sooner at a lower `optimization_level`,
        from 0 to 5, and may find slower kernels.
        With `specialize`, a shape that recurs gets a plan of its own in the background. That is
        the default on TensorRT-RTX. Its plans leave out the T4 and RTX 20 cards, unless they are
        built on one or with `compute_capability="7.5"`.
        """
        graph, metadata = _complete(self), self._plain_metadata()
        options = Options(
            precision=precision,
            tf32=tf32,
            verify=verify,
            rewrites=rewrites,
            refittable=refittable,
            cache=cache,
            tensorrt=tensorrt,
            device=device,
            optimization_level=optimization_level,
            compute_capability=compute_capability,
            example=None if example is None else read_example(graph, example),
        )
        resolved = resolve(graph, shape, options, self._sample)
        origin = Origin.of(graph, metadata, options, *resolved)
        return engine_of(Dispatcher(build(*resolved, metadata), origin, specialize))

    def refit(self, engine: Engine, *, verify: bool = True) -> Engine:
        """A copy of a refittable engine of this architecture, with this network's weights.

        The copy has none of the old plans of fixed shapes, and builds its own.
        """
        old, graph = dispatcher_of(engine), _complete(self)
        resolved, options = resolve_like(graph, old.main, Options(verify=verify))
        main = refit(old.main.program, resolved, options, self._plain_metadata())
        given = old.origin.options if old.origin else dataclasses.replace(options, rewrites=True)
        origin = Origin.of(graph, main.program.description.metadata, given, resolved, options)
        new = Dispatcher(main, origin, old.specialize)
        new.set_budget(old.budget)
        return engine_of(new)

    def save(self, path: PathLike) -> None:
        """Write the graph and its weights to one safetensors file, for `load_network`."""
        save_graph(_complete(self), self._plain_metadata(), path)

    def to_python(self, path: PathLike | None = None, *, overwrite: bool = False) -> str:
        """The network as DSL source. With `path`, write that, and the weights beside it.

        It replaces only files that it wrote and that are unchanged, or with `overwrite`, any but
        the network's own checkpoint.
        """
        return write_python(_complete(self), self._plain_metadata(), path, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (*encode_graph(graph_of(self)), self.metadata)

    def _check_name(self, name: str) -> None:
        require(
            isinstance(name, str) and re.fullmatch(r"[^\0]+", name) and name != "stream",
            f"A name must be text, and not 'stream', which an engine's call takes. Got {name!r}.",
        )
        require(name not in self._inputs | self._outputs, f"The name {name!r} is taken.")

    def _edited(
        self, edit: Callable[..., Graph], layers: Selection, *more: Any, inputs_too: bool = False
    ) -> Network:
        graph = graph_of(self)
        nodes = select(graph, layers, inputs_too=inputs_too)
        return network_of(edit(graph, nodes, *more), self.metadata)

    def _with_outputs(self, kept: Mapping[str, Tensor], new: Mapping[str, Selection]) -> Network:
        graph = graph_of(self)
        require(new, 'Name at least one output, as in features="down2".')
        require(not new.keys() & graph.inputs.keys(), "An output can't have an input's name.")
        chosen = {name: select(graph, layer)[-1].outputs[0] for name, layer in new.items()}
        return network_of(editing.with_outputs(graph, {**kept, **chosen}), self.metadata)

    def _plain_metadata(self) -> dict[str, Any]:
        try:
            return dict(json.loads(json.dumps(self.metadata)))
        except (TypeError, ValueError) as error:
            raise TrtDslError(f"A Network's metadata must be fit for JSON: {error}.") from None


def load_network(path: PathLike, *, kernels: bool | None = None) -> Network:
    """Open a file that `Network.save` wrote, or a bundle's network. It needs no PyTorch.

    CUDA kernels are code, so those in the file are kept only with `kernels=True`. Otherwise their
    plain forms take their place, with a warning unless it is False.
    """
    graph, metadata = load_graph(path)
    if kernels is None and has_kernels(graph):
        warn(
            f"{path} has CUDA kernels, which are code, so their plain forms are used. If you trust "
            "the file, give kernels=True, or --set kernels=True."
        )
    return network_of(graph if kernels is True else without_kernels(graph), metadata)


def network_of(graph: Graph, metadata: Mapping[str, Any], sample: Any = None) -> Network:
    """`sample` has inputs of the user's, on which its engines are checked."""
    net = Network()
    with suppress(TrtDslError):  # a module may take a type that a network doesn't
        net._sample = None if sample is None else read_example(graph, sample)
    net._inputs, net._outputs, net._graph = dict(graph.inputs), dict(graph.outputs), graph
    net.metadata = copy.deepcopy(dict(metadata))
    return net


def graph_of(net: Network) -> Graph:
    if not net._outputs or not net._inputs:
        raise TrtDslError("The network needs an input and an output. Use its input and output.")
    if net._graph is None:
        net._graph = Graph.of(net._inputs, net._outputs)
    return net._graph


def _unpickled(header: Any, tensors: Any, metadata: Any) -> Network:
    return network_of(decode_graph(header, tensors), metadata)


def _complete(net: Network) -> Graph:
    """The graph of a network that is about to be used, so is as whole as it is going to be."""
    graph = graph_of(net)
    arrays = [array for node in graph.layers for array in node.op.arrays.values()]
    for checkpoint in dict.fromkeys(getattr(array, "checkpoint", None) for array in arrays):
        if checkpoint is not None:
            checkpoint.audit()
    return graph
