"""The layers that the caller supplies: a function of DSL Tensors, or a layer of Keras's own."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtdsl.errors import LayerError, TrtDslError
from trtdsl.frontends.keras.model import Layer
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, substitute, variables
from trtdsl.graph.tensor import Tensor
from trtdsl.importer import from_torch
from trtdsl.optional import torch


def supplied_for(layer: Layer, supplied: Mapping[str, Any]) -> Any:
    registered = str(layer.entry.get("registered_name"))
    names = layer.path, layer.name, registered, layer.kind, layer.kind.rpartition(">")[2]
    return next((supplied[name] for name in names if name in supplied), None)


def call_supplied(given: Any, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A function gets the layer's inputs, and then its weights."""
    keras = sys.modules.get("keras")  # which the caller has imported, to have a layer
    kind = given if isinstance(given, type) else type(given)
    try:
        if keras and issubclass(kind, keras.layers.Layer):
            return _through_torch(keras, given, layer, args, kwargs)
        weights = [layer.named(f"w{n}", array) for n, array in enumerate(layer.arrays.values())]
        result = given(*args, *weights, **kwargs)
    except (TrtDslError, Warning):
        raise
    except Exception as error:  # the user's own code runs here
        raise LayerError(
            f"What custom_objects has for {layer.name!r} failed: {error!r:.300}. A function gets "
            f"DSL Tensors, and then the {len(layer.arrays)} weights. If it uses keras.ops, give "
            "keras.layers.Lambda(function)."
        ) from error
    results = result if isinstance(result, list | tuple) else [result]
    require(
        results and all(isinstance(y, Tensor) for y in results),
        f"What custom_objects has for {layer.name!r} must return Tensors, not {result!r:.100}.",
    )
    return result


def _through_torch(
    keras: Any, given: Any, layer: Layer, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    """On its PyTorch backend, a Keras layer is a module that `from_torch` imports."""
    from torch.utils import _pytree as pytree

    require(
        getattr(keras.backend, "backend", str)() == "torch",
        "A Keras layer can be imported only from Keras 3 on PyTorch. Set KERAS_BACKEND=torch "
        "before importing keras, or supply a function of DSL Tensors.",
    )
    leaves, nesting = pytree.tree_flatten((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    built = given
    if isinstance(given, type):
        entry = {"class_name": "It", "registered_name": "It", "config": layer.entry["config"]}
        built = keras.saving.deserialize_keras_object(entry, {"It": given}, safe_mode=True)

    def call(xs: Any) -> Any:
        rest = iter(xs)
        filled = [next(rest) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        positional, named = pytree.tree_unflatten(filled, nesting)
        return built(*positional, **named)

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = built

        def forward(self, xs: Any) -> Any:
            return call(xs)

    examples = [
        torch.ones([_example(size) for size in x.shape], dtype=getattr(torch, x.dtype))
        for x in tensors
    ]
    with keras.device("cpu"):
        call(examples)  # which makes its variables
        _load(keras, built, layer)
        names = {size: f"s{n}" for n, size in enumerate(s for x in tensors for s in x.shape)}
        dynamic = {
            f"xs_{index}": [size if isinstance(size, int) else names[size] for size in x.shape]
            for index, x in enumerate(tensors)
        }
        results = from_torch(Wrapper(), examples, dynamic=dynamic)(*tensors)
    return list(results.values()) if isinstance(results, dict) else results


def _example(size: Size) -> int:
    return int(substitute(size, {name: 2 if name == "n" else 64 for name in variables(size)}))


def _load(keras: Any, built: Any, layer: Layer) -> None:
    """A .keras file names weights by their attributes, which only Keras's own loader follows."""
    import h5py

    if not any("vars/" in key for key in layer.arrays):
        variables = built.trainable_weights + built.non_trainable_weights
        require(
            [tuple(v.shape) for v in variables] == [a.shape for a in layer.arrays.values()],
            "The supplied layer's weights don't have the shapes of those in the file.",
        )
        for variable, array in zip(variables, layer.arrays.values(), strict=True):
            variable.assign(array)
        return
    holder = keras.Model()
    holder.held, holder.built = built, True
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "layer.weights.h5"), "w") as file:
            for key, array in layer.arrays.items():
                file[f"held/{key}"] = array
        holder.load_weights(path)
