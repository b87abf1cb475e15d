"""The sizes that a model of images takes, and how its output's size follows from them."""

import math
from collections.abc import Sequence

from trtdsl.compile.profiles import choose_profile
from trtdsl.engine import Engine
from trtdsl.graph.binding import named_part
from trtdsl.graph.size import Shape, Size, maximum, substitute, variables
from trtdsl.importer.steps import safe_step
from trtdsl.network import Network, graph_of
from trtdsl.vision.channels import ports_of

_LARGE = 2**20
"""A size at which a border counts for nothing, and that every stride divides."""


def fitting_size(net: Network, size: Sequence[Size]) -> Shape:
    """The least height and width, from `size` up, that the network can take."""
    graph = graph_of(net)
    (x,) = graph.inputs.values()
    least = choose_profile(graph, None).range_of(x.shape).min
    fitted = []
    for given, wanted, low in zip(size, x.shape[2:], least[2:], strict=True):
        if not isinstance(wanted, int):
            name, step = named_part(wanted)
            step *= safe_step(graph, name)
            wanted = maximum((given + step - 1) // step, -(-low // step)) * step
        fitted.append(wanted)
    return tuple(fitted)


def engine_sizes(engine: Engine) -> list[tuple[int, int, int]]:
    """For each spatial axis of its largest range: the least size, the greatest, and the step."""
    port = next(iter(ports_of(engine)[0].values()))
    largest = max(port.ranges, key=lambda shapes: math.prod(shapes.max[2:]))
    stride = noted if isinstance(noted := engine.metadata.get("stride"), int) and noted > 0 else 1
    axes = zip(largest.min[2:], largest.max[2:], port.multiples[2:], strict=True)
    return [(low, high, 1 if low == high else math.lcm(step, stride)) for low, high, step in axes]


def is_strided(made: int, size: int) -> bool:
    """Whether a whole stride makes the one size of the other."""
    stride = max(round(size / made), 1)
    return made in (size // stride, -(-size // stride))


def scale_of(net: Network) -> float:
    """The height of the first output over that of the input, when both are large."""
    ports = *net.inputs.values(), *net.outputs.values()
    given, made = (x.shape[2] for x in ports[:2])
    sizes = dict.fromkeys(variables(given) | variables(made), _LARGE)
    return float(substitute(made, sizes) / substitute(given, sizes))
