"""Models of (n, h, w, c), as Keras and TensorFlow make them, seen as models of (n, c, h, w)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from trtdsl.arrays import Array, to_numpy
from trtdsl.engine import Engine
from trtdsl.network import Network, graph_of, network_of
from trtdsl.passes.normalise.axis_orders import arranged
from trtdsl.passes.normalise.sink_transposes import sink_transposes
from trtdsl.program.shapes import Port, Range

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)

_Model = TypeVar("_Model", bound=Network | Engine)


def is_channels_last(model: object) -> bool:
    if not isinstance(model, Network | Engine) or model.metadata.get("frames"):
        return False
    shapes = [x.shape for x in model.inputs.values()]
    return [len(s) == 4 and s[1] not in (1, 3) and s[3] in (1, 3) for s in shapes] == [True]


def channels_last_outputs(net: Network | Engine) -> list[str]:
    given, *_ = [x.shape for x in net.inputs.values()]
    maps: Any = net.outputs.items() if is_channels_last(net) else ()
    return [name for name, y in maps if _ends_in_channels(y.shape, given)]


def channels_first(model: _Model) -> _Model:
    """A Network loses the transposes at its ports. An Engine has to stay as it is."""
    if not isinstance(model, Network) or not is_channels_last(model):
        return model
    net, ((name, x),) = Network(), model.inputs.items()
    sizes = [size if isinstance(size, int) else str(size) for size in arranged(x.shape, TO_FIRST)]
    results = model(net.input(name, sizes, x.dtype).permute(TO_LAST))
    results = results if isinstance(results, dict) else dict.fromkeys(model.outputs, results)
    for name, y in results.items():
        net.output(name, y.permute(TO_FIRST) if _ends_in_channels(y.shape, x.shape) else y)
    return network_of(sink_transposes(graph_of(net)), model.metadata)  # type: ignore[return-value]


def ports_of(model: Network | Engine) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the outputs, where an Engine's are described with the channels first."""
    if isinstance(model, Network) or not is_channels_last(model):
        return dict(model.inputs), dict(model.outputs)
    ((name, x),) = model.inputs.items()
    outputs = {
        name: _turned(y) if _ends_in_channels(y.shape, x.shape) else y
        for name, y in model.outputs.items()
    }
    return {name: _turned(x)}, outputs


def calling(engine: Engine) -> Callable[..., Any]:
    """The engine as a function of arrays, as `ports_of` describes it."""
    if not is_channels_last(engine):
        return engine
    (given,) = engine.inputs.values()

    def turned(name: str, y: Any) -> Array:
        is_map = _ends_in_channels(engine.outputs[name].shape, given.shape)
        return to_numpy(y).transpose(TO_FIRST) if is_map else to_numpy(y)

    def call(x: Array) -> Any:
        results = engine(x.transpose(TO_LAST).copy())
        if isinstance(results, dict):
            return {name: turned(name, y) for name, y in results.items()}
        return turned(next(iter(engine.outputs)), results)

    return call


def _turned(port: Port) -> Port:
    return dataclasses.replace(
        port,
        shape=arranged(port.shape, TO_FIRST),
        ranges=tuple(Range(*(arranged(c, TO_FIRST) for c in r.corners)) for r in port.ranges),
        multiples=port.multiples and arranged(port.multiples, TO_FIRST),
    )


def _ends_in_channels(output: Sequence[Any], given: Sequence[Any]) -> bool:
    """Of the two readings of a map, that one which keeps more of the input's proportions."""
    if len(output) != 4 or not _is_fixed(output[3]):
        return False
    if not all(map(_is_fixed, (*output[1:], *given[1:]))):
        return True
    last, first = (output[a] * given[2] / (output[a + 1] * given[1]) for a in (1, 2))
    return bool(max(last, 1 / last) <= max(first, 1 / first))


def _is_fixed(size: Any) -> bool:
    return isinstance(size, int) and size > 0
