"""Keras's layers that work along the axes of an image. Here those come after the channels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import check_choice, warn
from trtdsl.frontends.keras.model import Layer
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, all_fixed, bounds, maximum
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_ints, pad_order, per_axis

Margins = Sequence[tuple[Size, Size]]


def _axes(layer: Layer, key: str, x: Tensor, default: Any = 1) -> tuple[int, ...]:
    value = layer.settings.get(key)
    values = per_axis(default if value is None else value, x.ndim - 2)
    check_ints(key, values, x.ndim - 2, 1)
    return values


def _margins(layer: Layer, x: Tensor, reach: Sequence[int], strides: Sequence[int]) -> Margins:
    """With "same", the odd pixel comes after the map, and a stride makes it depend on the size."""
    check_choice("padding", padding := layer.settings["padding"], ("valid", "same", "causal"))
    margins: list[tuple[Size, Size]] = []
    for size, extent, step in zip(x.shape[2:], reach, strides, strict=True):
        total = maximum(extent - 1 - (size - 1) % step, 0)
        before = total // 2 if extent > 2 else 0
        both = {"valid": (0, 0), "causal": (extent - 1, 0), "same": (before, total - before)}
        margins.append((_settled(both[padding][0]), _settled(both[padding][1])))
    return margins


def _settled(size: Size) -> Size:
    low, high = bounds(size)
    return int(low) if low == high else size


def _padded(x: Tensor, margins: Margins, mode: str = "constant") -> Tensor:
    return ops.pad(x, pad_order(margins), mode)


def _channels_first(kernel: Array) -> Array:
    """From (..., inputs, outputs) to (outputs, inputs, ...)."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _convolve(layer: Layer, x: Tensor, weight: Array, bias: Array | None, groups: int) -> Tensor:
    strides, dilation = _axes(layer, "strides", x), _axes(layer, "dilation_rate", x)
    reach = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)]
    margins: Any = _margins(layer, x, reach, strides)
    if not all(map(all_fixed, margins)):
        x, margins = _padded(x, margins), [(0, 0)] * len(margins)
    padding = [pair[0] if pair[0] == pair[1] else pair for pair in margins]
    convolve: Callable[..., Tensor] = getattr(ops, f"conv{x.ndim - 2}d")
    return convolve(x, weight, bias, strides, padding, dilation, groups)


def convolution(layer: Layer, x: Tensor) -> Tensor:
    kernel, bias = layer.weights(weight=True, bias=layer.settings["use_bias"])
    weight = layer.named("weight", _channels_first(kernel))
    return _convolve(layer, x, weight, bias, layer.settings.get("groups", 1))


def _depthwise(layer: Layer, x: Tensor, role: str, kernel: Array, bias: Array | None) -> Tensor:
    weight = layer.named(role, _channels_first(kernel.reshape(*kernel.shape[:-2], 1, -1)))
    return _convolve(layer, x, weight, bias, kernel.shape[-2])


def depthwise_convolution(layer: Layer, x: Tensor) -> Tensor:
    kernel, bias = layer.weights(weight=True, bias=layer.settings["use_bias"])
    return _depthwise(layer, x, "weight", kernel, bias)


def separable_convolution(layer: Layer, x: Tensor) -> Tensor:
    first, second, bias = layer.weights(depth=True, weight=True, bias=layer.settings["use_bias"])
    x = _depthwise(layer, x, "depthwise.weight", first, None)
    convolve: Callable[..., Tensor] = getattr(ops, f"conv{x.ndim - 2}d")
    return convolve(x, layer.named("weight", _channels_first(second)), bias)


def transposed_convolution(layer: Layer, x: Tensor) -> Tensor:
    """The gradient of the convolution that would take the result's size back to the input's."""
    kernel, bias = layer.weights(weight=True, bias=layer.settings["use_bias"])
    strides, dilation = _axes(layer, "strides", x), _axes(layer, "dilation_rate", x)
    check_choice("padding", layer.settings["padding"], ("valid", "same"))
    is_same, weight = layer.settings["padding"] == "same", _channels_first(kernel)
    extras = per_axis(layer.settings.get("output_padding"), x.ndim - 2)
    padding, output_padding, crops = [], [], []
    for axis, (step, gap, extra) in enumerate(zip(strides, dilation, extras, strict=True), 2):
        reach = (weight.shape[axis] - 1) * gap + 1
        if extra is None:
            trimmed = reach - step if is_same else min(reach - step, 0)
        else:
            trimmed = reach // 2 * 2 * is_same - extra
        before = max(trimmed, 0) // 2
        if trimmed > 2 * before and gap == 1:  # a tap of zeros makes both ends alike
            weight, before, trimmed = np.insert(weight, 0, 0, axis), before + 1, trimmed + 1
        padding.append(before)
        output_padding.append(max(2 * before - trimmed, 0))
        crops.append((0, min(2 * before - trimmed, 0)))
    convolve: Callable[..., Tensor] = getattr(ops, f"conv_transpose{x.ndim - 2}d")
    y = convolve(
        x, layer.named("weight", weight), bias, strides, padding, output_padding, 1, dilation
    )
    return _padded(y, crops) if any(after for _, after in crops) else y


def pooling(layer: Layer, x: Tensor) -> Tensor:
    """Padding takes no part in a maximum or an average."""
    window = _axes(layer, "pool_size", x)
    strides, is_max = _axes(layer, "strides", x, window), layer.kind.startswith("Max")
    margins = _margins(layer, x, window, strides)
    pool: Callable[..., Tensor] = getattr(ops, f"{'max' if is_max else 'avg'}_pool{x.ndim - 2}d")
    axes = zip(x.shape[2:], margins, window, strides, strict=True)
    sizes = tuple((n + sum(pair) - k) // step + 1 for n, pair, k, step in axes)
    if layer.settings["padding"] == "same":
        sizes = tuple((n + step - 1) // step for n, step in zip(x.shape[2:], strides, strict=True))
    before = [pair[0] for pair in margins]
    fits = all(
        bounds(n + 2 * p)[1] >= k for n, p, k in zip(x.shape[2:], before, window, strict=True)
    )
    options = {} if is_max else {"count_include_pad": False}
    for ceil_mode in (False, True) if all_fixed(before) and fits else ():
        y = pool(x, window, strides, before, ceil_mode=ceil_mode, **options)
        if y.shape[2:] == sizes:
            return y
    if is_max:
        return pool(_padded(x, margins, "replicate"), window, strides)
    ones = ops.full((1, 1, *x.shape[2:]), 1.0)
    return pool(_padded(x, margins), window, strides) / pool(
        _padded(ones, margins), window, strides
    )


def global_pooling(layer: Layer, x: Tensor) -> Tensor:
    reduce = ops.amax if "Max" in layer.kind else ops.mean
    return reduce(x, list(range(2, x.ndim)), layer.settings.get("keepdims", False))


def _pairs(value: Any, x: Tensor) -> Margins:
    values = [value] if x.ndim == 3 else per_axis(value, x.ndim - 2)
    return [per_axis(pair, 2) for pair in values]


def zero_padding(layer: Layer, x: Tensor) -> Tensor:
    return _padded(x, _pairs(layer.settings["padding"], x))


def cropping(layer: Layer, x: Tensor) -> Tensor:
    spans = [slice(a or None, -b or None) for a, b in _pairs(layer.settings["cropping"], x)]
    return x[(..., *spans)]


def _interpolation(layer: Layer) -> str:
    mode = layer.settings.get("interpolation", "nearest")
    require(
        mode in ("nearest", "bilinear"),
        f"Keras's backends differ in {mode!r} resizing, so trtdsl can't tell which the model was "
        "trained with. Supply the layer in custom_objects, with ops.resize.",
    )
    return str(mode)


def upsampling(layer: Layer, x: Tensor) -> Tensor:
    factors, mode = _axes(layer, "size", x), _interpolation(layer)
    if mode == "bilinear" and layer.release < (2, 4) and "tf" not in layer.version:
        return ops.resize(x, None, factors, "linear", coordinates="asymmetric")
    if mode == "bilinear" and layer.release < (2, 3):
        warn(
            f"Keras {layer.version} came with both TensorFlow 1 and 2, which differ in bilinear "
            "upsampling. This is 2's. For 1's, replace it by ops.resize with "
            'coordinates="asymmetric".'
        )
    return ops.interpolate(x, scale_factor=factors, mode=mode)


def resizing(layer: Layer, x: Tensor) -> Tensor:
    settings, mode = layer.settings, _interpolation(layer)
    require(
        not (settings.get("crop_to_aspect_ratio") or settings.get("pad_to_aspect_ratio")),
        "trtdsl doesn't crop or pad to an aspect ratio. Supply the layer in custom_objects.",
    )
    size = settings["height"], settings["width"]
    if mode == "nearest":
        return ops.interpolate(x, size, mode="nearest-exact")
    return ops.interpolate(x, size, mode=mode, antialias=settings.get("antialias", False))
