"""Which function turns each of Keras's layers and operations into DSL."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from trtdsl import ops
from trtdsl.frontends.keras import spatial
from trtdsl.frontends.keras.activations import ACTIVATION_LAYERS
from trtdsl.frontends.keras.model import Layer
from trtdsl.graph.conditions import require
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import axis, flat

Converter: TypeAlias = Callable[..., Any]
"""Takes the layer, and the arguments of its call."""


def converter_of(layer: Layer) -> Converter | None:
    if not layer.is_built_in:
        return None
    if layer.kind == "TFOpLambda":
        return _TENSORFLOW.get(layer.settings["function"].rpartition(".")[2])
    if ".ops." in (layer.entry.get("module") or "") or layer.kind not in _LAYERS:
        if layer.kind in _OPERATIONS and layer.release >= (3,):
            return _OPERATIONS[layer.kind]
        if spatial_layer := _SPATIAL.get(re.sub(r"[123]D", "*", layer.kind)):
            return functools.partial(_with_channels_first, spatial_layer)
        return None
    return _LAYERS[layer.kind]


def _along(dim: int, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function` of `x` with the axis `dim` second. The transposes cancel later."""
    dim = axis(dim, x.ndim)
    require(dim > 0, "It works along the batch. Supply it in custom_objects.")
    if dim == 1:
        return function(x)
    y = function(x.permute(0, dim, *range(1, dim), *range(dim + 1, x.ndim)))
    return y if y.ndim == 2 else y.permute(0, *range(2, dim + 1), 1, *range(dim + 1, y.ndim))


def _with_channels_first(convert: Converter, layer: Layer, x: Tensor) -> Tensor:
    dim = 1 if layer.settings.get("data_format") == "channels_first" else -1
    return _along(dim, functools.partial(convert, layer), x)


def _only_axis(layer: Layer) -> int:
    first, *others = flat([layer.settings["axis"]])
    require(not others, "It works along several axes. Supply it in custom_objects.")
    return int(first)


def _affine(layer: Layer, **more: bool) -> list[Any]:
    return layer.weights(weight=layer.settings["scale"], bias=layer.settings["center"], **more)


def _batch_norm(layer: Layer, x: Tensor) -> Tensor:
    scale, shift, mean, variance = _affine(layer, running_mean=True, running_var=True)
    eps = layer.settings["epsilon"]
    return _along(
        _only_axis(layer), lambda x: ops.batch_norm(x, mean, variance, scale, shift, eps=eps), x
    )


def _group_norm(layer: Layer, x: Tensor) -> Tensor:
    dim, groups, eps = _only_axis(layer), layer.settings["groups"], layer.settings["epsilon"]
    groups = int(x.shape[dim]) if groups == -1 else groups
    scale, shift = _affine(layer)
    return _along(dim, lambda x: ops.group_norm(x, groups, scale, shift, eps), x)


def _layer_norm(layer: Layer, x: Tensor) -> Tensor:
    dims = sorted(axis(dim, x.ndim) for dim in flat([layer.settings["axis"]]))
    require(
        dims == list(range(dims[0], x.ndim)) and not layer.settings.get("rms_scaling"),
        "trtdsl normalises the last axes, without rms_scaling. Supply it in custom_objects.",
    )
    scale, shift = _affine(layer)
    shape: Any = x.shape[dims[0] :]
    return ops.layer_norm(x, shape, scale, shift, layer.settings["epsilon"])


def _normalization(layer: Layer, x: Tensor) -> Tensor:
    given: list[Any] = [layer.settings.get(key) for key in ("mean", "variance")]
    if given[0] is None:
        given = layer.weights(mean=True, variance=True, count=True)[:2]
    dims = [axis(dim, x.ndim) for dim in flat([layer.settings["axis"]]) if dim is not None]
    shape = [int(x.shape[dim]) if dim in dims else 1 for dim in range(x.ndim)]
    mean, variance = (np.reshape(v, shape if np.size(v) > 1 else [1]) for v in given)
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    y: Tensor = x * deviation + mean if layer.settings.get("invert") else (x - mean) / deviation
    return y


def _rescaling(layer: Layer, x: Tensor) -> Tensor:
    scale, offset = (np.asarray(layer.settings[key], np.float32) for key in ("scale", "offset"))
    require(
        scale.size == 1 or scale.shape[-1] == x.shape[-1],
        "Its scale doesn't fit the last axis. Supply it in custom_objects.",
    )
    return x * scale + offset if offset.any() else x * scale


def _dense(layer: Layer, x: Tensor) -> Tensor:
    """On a map it is a 1×1 convolution, which needs no channels last."""
    kernel, bias = layer.weights(weight=True, bias=layer.settings["use_bias"])
    if x.ndim != 4:
        return ops.linear(x, layer.named("weight", kernel.T), bias)
    weight = layer.named("weight", kernel.T[..., None, None])
    return _along(-1, lambda x: ops.conv2d(x, weight, bias), x)


def _prelu(layer: Layer, x: Tensor) -> Tensor:
    (slopes,) = layer.weights(weight=True)
    if slopes.size == slopes.shape[-1]:
        return _along(-1, lambda x: ops.prelu(x, layer.named("weight", slopes.ravel())), x)
    return ops.where(x > 0, x, x * slopes)


def _flatten(layer: Layer, x: Tensor) -> Tensor:
    if layer.settings.get("data_format") == "channels_first" and x.ndim > 2:
        x = x.permute(0, *range(2, x.ndim), 1)
    return x.reshape(x.shape[0], -1)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Converter:
    def convert(_: Layer, *args: Any, **kwargs: Any) -> Any:
        operands = [*args, *kwargs.values()]
        return function(*(np.array(x) if isinstance(x, list) else x for x in operands))

    return convert


def _merging(function: Callable[[Any, Any], Any]) -> Converter:
    """A layer takes a list, and lines up a shorter shape behind the batch."""

    def convert(layer: Layer, *args: Any) -> Any:
        if len(args) > 1:  # an operation of the same name, in a file that names no modules
            return _arithmetic(function)(layer, *args)
        rank = max(x.ndim for x in args[0])
        xs = [
            x.reshape(x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) if x.ndim < rank else x
            for x in args[0]
        ]
        return functools.reduce(function, xs)

    return convert


def _identity(_: Layer, x: Tensor) -> Tensor:
    return x


def _plain(function: Callable[[Tensor], Tensor]) -> Converter:
    return lambda _, x: function(x)


def _reducing(function: Callable[..., Tensor]) -> Converter:
    def convert(layer: Layer, x: Tensor, **given: Any) -> Tensor:
        settings = layer.settings | given
        require(settings.get("initial") is None, "It has an initial value.")
        return function(x, settings.get("axis"), settings.get("keepdims", False))

    return convert


def _concatenate(layer: Layer, xs: Any, **given: Any) -> Tensor:
    return ops.cat(xs, (layer.settings | given)["axis"]) if isinstance(xs, list | tuple) else xs


_SPATIAL: dict[str, Converter] = {
    "Conv*": spatial.convolution,
    "Conv*Transpose": spatial.transposed_convolution,
    "DepthwiseConv*": spatial.depthwise_convolution,
    "SeparableConv*": spatial.separable_convolution,
    **dict.fromkeys(("MaxPooling*", "AveragePooling*"), spatial.pooling),
    **dict.fromkeys(("GlobalMaxPooling*", "GlobalAveragePooling*"), spatial.global_pooling),
    "ZeroPadding*": spatial.zero_padding,
    "Cropping*": spatial.cropping,
    "UpSampling*": spatial.upsampling,
    "Resizing": spatial.resizing,
}
_ONLY_IN_TRAINING = """
    Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout
    GaussianNoise ActivityRegularization RandomFlip RandomRotation RandomZoom RandomTranslation
    RandomContrast RandomBrightness
"""
_BINARY = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
}
_LAYERS: dict[str, Converter] = {
    **dict.fromkeys(
        ["InputLayer", "Identity", "Activation", *_ONLY_IN_TRAINING.split()], _identity
    ),
    **ACTIVATION_LAYERS,
    **{name: _merging(function) for name, function in _BINARY.items()},
    "Average": lambda layer, xs: _merging(operator.add)(layer, xs) / len(xs),
    "Concatenate": _concatenate,
    "Dense": _dense,
    "PReLU": _prelu,
    **dict.fromkeys(("BatchNormalization", "BatchNormalizationV1"), _batch_norm),
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Flatten": _flatten,
    "Reshape": lambda layer, x: x.reshape(x.shape[0], *layer.settings["target_shape"]),
    "Permute": lambda layer, x: x.permute(0, *layer.settings["dims"]),
}
_UNARY = {
    **{name.title(): _plain(getattr(ops, name)) for name in ("relu", "relu6", "sigmoid", "tanh")},
    **{name.title(): _plain(getattr(ops, name)) for name in ("silu", "exp", "log", "sqrt")},
    "Negative": _plain(ops.neg),
}
_OPERATIONS: dict[str, Converter] = {
    **{name: _arithmetic(function) for name, function in _BINARY.items()},
    **dict.fromkeys(("Divide", "TrueDivide"), _arithmetic(operator.truediv)),
    **_UNARY,
    "Mean": _reducing(ops.mean),
    "Sum": _reducing(ops.sum),
    "Max": _reducing(ops.amax),
    "Concatenate": _concatenate,
    "Softmax": ACTIVATION_LAYERS["Softmax"],
    "GetItem": lambda _, x, key: x[tuple(key) if isinstance(key, list) else key],
}
"""Those of `keras.ops`, which Python's operators on Keras's tensors make too."""
_TENSORFLOW: dict[str, Converter] = {
    **{name.lower(): _OPERATIONS[name] for name in (*_BINARY, *_UNARY, "Divide")},
    **{f"reduce_{name.lower()}": _OPERATIONS[name] for name in ("Mean", "Sum", "Max")},
    "truediv": _OPERATIONS["Divide"],
    "concat": _concatenate,
}
"""The same in Keras 2, by the function of a TFOpLambda."""
