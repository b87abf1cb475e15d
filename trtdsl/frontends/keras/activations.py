"""Keras's activations, by the names that a layer's `activation` has."""

from collections.abc import Callable, Mapping
from typing import Any

from trtdsl import ops
from trtdsl.errors import LayerError
from trtdsl.frontends.keras.model import Layer
from trtdsl.frontends.keras.supplied import call_supplied
from trtdsl.graph.tensor import Tensor

_SAME = "relu relu6 sigmoid tanh softsign softplus selu elu silu mish gelu"
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(ops, name) for name in _SAME.split()},
    "linear": lambda x: x,
    "swish": ops.silu,
    "exponential": ops.exp,
    "leaky_relu": lambda x: ops.leaky_relu(x, 0.2),
    "hard_sigmoid": ops.hardsigmoid,
    "hard_silu": ops.hardswish,
    "hard_swish": ops.hardswish,
    "hard_tanh": ops.hardtanh,
    "softmax": lambda x: ops.softmax(x, -1),
    "log_softmax": lambda x: ops.log_softmax(x, -1),
}


def activation(layer: Layer, x: Any, supplied: Mapping[str, Any]) -> Any:
    """What the layer applies last, if anything."""
    if (name := layer.settings.get("activation")) is None:
        return x
    is_foreign = False
    if isinstance(name, dict):
        if name.get("class_name") != "function":
            return _by_layer(Layer(name, layer.version, layer.path), x, supplied)
        is_foreign = name.get("module") == "builtins" and layer.release >= (3,)
        name = name["config"]
    if function := supplied.get(name) or supplied.get(name.rpartition(">")[2]):
        return call_supplied(function, Layer({"config": {"name": name}}, layer.version), [x], {})
    if name == "hard_sigmoid" and layer.release < (3,):
        return ops.hardtanh(x * 0.2 + 0.5, 0, 1)
    if is_foreign or name not in ACTIVATIONS:
        raise _lacking(name)
    return ACTIVATIONS[name](x)


def _by_layer(layer: Layer, x: Tensor, supplied: Mapping[str, Any]) -> Any:
    if function := supplied.get(layer.kind):
        return call_supplied(function, layer, [x], {})
    if layer.kind not in ACTIVATION_LAYERS or not layer.is_built_in:
        raise _lacking(layer.kind)
    return ACTIVATION_LAYERS[layer.kind](layer, x)


def _lacking(name: str) -> LayerError:
    return LayerError(
        f"trtdsl lacks the activation {name!r}, and runs no code from a file. Supply it, as in "
        f"models.load(path, custom_objects={{{name!r}: lambda x: x * x.sigmoid()}})."
    )


def _relu(layer: Layer, x: Tensor) -> Tensor:
    top, slope, threshold = map(layer.settings.get, ("max_value", "negative_slope", "threshold"))
    if threshold:
        kept = x if top is None else ops.minimum(x, top)
        return ops.where(x > threshold, kept, (x - threshold) * (slope or 0.0))
    if top is not None and not slope:
        return ops.hardtanh(x, 0, float(top))
    x = ops.leaky_relu(x, float(slope)) if slope else ops.relu(x)
    return x if top is None else ops.minimum(x, top)


def _leaky_relu(layer: Layer, x: Tensor) -> Tensor:
    settings = layer.settings
    return ops.leaky_relu(x, float(settings["alpha" if "alpha" in settings else "negative_slope"]))


ACTIVATION_LAYERS: dict[str, Callable[[Layer, Tensor], Tensor]] = {
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "ELU": lambda layer, x: ops.elu(x, float(layer.settings["alpha"])),
    "Softmax": lambda layer, x: ops.softmax(x, layer.settings["axis"]),
}
