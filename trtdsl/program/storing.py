"""Putting a description into a TensorRT network, where the builder will copy it to the plan."""

from typing import Any

from trtdsl.program.description import Description

_COPIES = 2
"""Of each part, as the builder may fold a layer away."""


def store_description(trt: Any, network: Any, description: Description) -> None:
    network.name, parts = description.as_texts()
    if not parts:
        return
    lasting = (trt.LayerType.CONVOLUTION, trt.LayerType.DECONVOLUTION)
    carriers = [layer for layer in _layers(network) if layer.type in lasting]
    if len(carriers) < _COPIES * len(parts):
        carriers = _idle_layers(trt, network, len(parts)) + carriers
    for layer, part in zip(carriers, parts * _COPIES, strict=False):
        layer.metadata = part


def has_parts(network: Any) -> bool:
    return any((layer.metadata or "").startswith("trtdsl-part:") for layer in _layers(network))


def _layers(network: Any) -> list[Any]:
    return [network.get_layer(index) for index in range(network.num_layers)]


def _idle_layers(trt: Any, network: Any, count: int) -> list[Any]:
    """Reshapes that change nothing, before the last layer that reads floating-point data."""
    for last in reversed(_layers(network)):
        x = last.get_input(0) if last.num_inputs else None
        if x is not None and x.dtype in (trt.float32, trt.float16, getattr(trt, "bfloat16", None)):
            break
    else:
        return []
    idle = []
    for _ in range(count):
        idle.append(network.add_shuffle(x))
        x = idle[-1].get_output(0)
    last.set_input(0, x)
    return idle
