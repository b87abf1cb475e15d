"""Keras models, from .keras and legacy .h5 files. They are read as data, without Keras."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtdsl.compile.profiles import with_multiples
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.frontends.archives import refusing_damage
from trtdsl.frontends.keras.files import read_model
from trtdsl.frontends.keras.model import Layer
from trtdsl.frontends.keras.wiring import Trace
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import variables
from trtdsl.importer.steps import safe_step
from trtdsl.network import Network, graph_of, network_of
from trtdsl.passes.normalise.fold_padding import fold_padding
from trtdsl.passes.normalise.sink_transposes import sink_transposes


def from_keras(path: PathLike, *, custom_objects: Mapping[str, Any] | None = None) -> Network:
    """The model in a .keras or .h5 file, with Keras's inputs and outputs. No code in it is run.

    `custom_objects` supplies Lambda and custom layers and activations, by the name of the layer or
    of its class: as a function of DSL Tensors, or as the Keras class.
    """
    supplied = {} if custom_objects is None else custom_objects
    if not isinstance(supplied, Mapping) or not all(map(callable, supplied.values())):
        raise TrtDslError("custom_objects maps names to functions or Keras layers, in Python.")
    with refusing_damage(path, "Keras model"):
        model = read_model(Path(path))
        net = Trace(model, Path(path), supplied).network()
        metadata = _scaling(model)
    graph = fold_padding(sink_transposes(with_multiples(graph_of(net), [{}])))
    return network_of(graph, metadata | _stride(graph))


def _stride(graph: Graph) -> dict[str, Any]:
    """An engine's ports can't tell what to pad to if it takes 31 and 32, but not 33."""
    names = {name for x in graph.inputs.values() for size in x.shape for name in variables(size)}
    stride = math.lcm(*(safe_step(graph, name) for name in names))
    return {"stride": stride} if stride > 1 else {}


def _scaling(model: Layer) -> dict[str, Any]:
    """A model that starts by scaling 0 to 255 down gets its frames unscaled."""
    for layer in model.leaves():
        if layer.kind == "Rescaling":
            scale = layer.settings["scale"]
            return {"std": 1 / 255} if scale in (1 / 255, 1 / 127.5, 1 / 128) else {}
        if layer.arrays:
            break
    return {}
