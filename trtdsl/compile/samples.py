"""Trial runs of the reference: their sizes, their inputs, and the part of a graph they cover."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from trtdsl.arrays import Array, noise
from trtdsl.compile.profiles import Profile
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import named_part
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import dims
from trtdsl.graph.tensor import Node, node_of

_FEW_LAYERS, _FEW_ELEMENTS = 32, 2**24


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Seeded noise for a graph of fixed sizes."""
    return {
        name: noise(dims(x.shape), x.dtype, seed + index)
        for index, (name, x) in enumerate(graph.inputs.items())
    }


def scaled(inputs: Mapping[str, Array], low: float, high: float) -> Mapping[str, Array]:
    """That noise with its floats in another range. With none, it is the same object."""
    floats = {name: x for name, x in inputs.items() if x.dtype.kind not in "biu"}
    new = {name: np.asarray(x * (high - low) + low, x.dtype) for name, x in floats.items()}
    return {**inputs, **new} if new else inputs


def sizes_to_try(graph: Graph, profile: Profile) -> list[dict[str, int]]:
    """The usual sizes, and small ones that are odd and unequal where the network allows that.

    Each new shape compiles kernels, so only a small network is tried at the ends of its range too.
    """
    sides = [size for x in graph.inputs.values() for size in x.shape if not isinstance(size, int)]
    units = dict(map(named_part, sides))
    awkward: dict[str, int] = {}
    for turn, (name, (low, high)) in enumerate(profile.bounds.items()):
        sizes = workable_sizes(name, graph.conditions, awkward)
        growth = 1 if high * units[name] <= 32 else max((49 + 22 * turn) // units[name], turn + 1)
        wanted = min(low + growth, high)
        awkward[name] = int(max([low, *sizes[sizes <= wanted][-1:]]))
    try:
        specialise(graph, awkward)
    except TrtDslError:  # the sizes depend on each other
        awkward = profile.min
    tried = [profile.opt, awkward]
    if len(graph.layers) <= _FEW_LAYERS:
        is_small = elements_of(specialise(graph, profile.max)) <= _FEW_ELEMENTS
        tried += [profile.max] * is_small + [profile.min]
    return [sizes for n, sizes in enumerate(tried) if sizes not in tried[:n]]


def elements_of(graph: Graph) -> int:
    """In all the tensors of a graph of fixed sizes."""
    return sum(math.prod(dims(spec.shape)) for node in graph.nodes for spec in node.specs)


def small_sizes(graph: Graph, whole: Profile, batch: int, side: int) -> dict[str, int]:
    """Workable sizes near these, which may be below the profile. Or else its usual ones."""
    found: dict[str, int] = {}
    for x in graph.inputs.values():
        for axis, size in enumerate(x.shape):
            if isinstance(size, int) or (part := named_part(size))[0] in found:
                continue
            name, unit = part
            wanted = math.ceil((batch if axis == 0 and x.ndim > 1 else side) / unit)
            sizes = workable_sizes(name, graph.conditions, found)
            found[name] = int(min([whole.max[name], *sizes[sizes >= wanted][:1]]))
    try:
        specialise(graph, found)
    except TrtDslError:  # the sizes depend on each other
        return whole.opt
    return found


def part_before(graph: Graph, stops: Callable[[Node], bool]) -> Graph | None:
    """The graph without those layers and all that follow from them. None if no layer is left."""
    if not (cut := graph.downstream(stops)):
        return graph
    ends = [*graph.outputs.values(), *(x for n in graph.layers if n in cut for x in n.inputs)]
    kept = [x for x in dict.fromkeys(ends) if node_of(x) not in cut and node_of(x).inputs]
    return Graph.of(graph.inputs, {str(n): x for n, x in enumerate(kept)}) if kept else None
