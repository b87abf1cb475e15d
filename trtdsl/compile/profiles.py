"""Optimization profiles: the sizes that the user gave, and defaults for the rest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.backend.capabilities import RTX_1_6, Capabilities
from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.binding import bind_sizes, named_part
from trtdsl.graph.conditions import MAX_SIZE, workable_sizes
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.size import substitute, variable, variables
from trtdsl.graph.spec import show
from trtdsl.program.shapes import Range, Shapes, as_shape

_DEFAULT_BATCH = (1, 8)
_DEFAULT_SIDE = (512, 2048)
_DEFAULT_VOLUME_SIDE = (128, 256)
_MAX_ELEMENTS = 2**36
"""Of an input. No GPU holds as many."""


@dataclass(frozen=True)
class Profile:
    """The least, usual and greatest value of each named size."""

    min: dict[str, int]
    opt: dict[str, int]
    max: dict[str, int]

    @property
    def fixed(self) -> dict[str, int]:
        return {name: size for name, size in self.min.items() if size == self.max[name]}

    @property
    def bounds(self) -> dict[str, tuple[int, int]]:
        return {name: (size, self.max[name]) for name, size in self.min.items()}

    def wider(self) -> Profile:
        """With 3% more, or at least one more, of each size that varies."""
        most = {name: size + math.ceil(size / 32) for name, size in self.max.items()}
        return Profile(self.min, self.opt, most | self.fixed)

    def range_of(self, shape: Sequence[Any]) -> Range:
        corners = (self.min, self.opt, self.max)
        return Range(*(tuple(substitute(size, sizes) for size in shape) for sizes in corners))


def envelope(profiles: Sequence[Profile]) -> Profile:
    """The range that takes in all of them."""
    names = profiles[0].min
    low = {name: min(profile.min[name] for profile in profiles) for name in names}
    high = {name: max(profile.max[name] for profile in profiles) for name in names}
    return Profile(low, profiles[0].opt, high)


def choose_profiles(
    graph: Graph, shapes: Any, limits: Capabilities = RTX_1_6
) -> tuple[Graph, list[Profile]]:
    """A profile for each of several ranges, and the graph with its sizes' multiples written in."""
    is_list = isinstance(shapes, list | tuple) and not all(map(np.isscalar, shapes))
    choices = list(shapes) if is_list else [shapes]
    graph = with_multiples(graph, choices)
    return graph, [choose_profile(graph, choice, limits) for choice in choices]


def with_multiples(graph: Graph, choices: Sequence[Shapes]) -> Graph:
    ranges = [_ranges_by_input(graph, choice) for choice in choices]
    for given in ranges:  # a wrong rank is best explained in the sizes that the user wrote
        bind_sizes(graph.inputs, {name: item.min for name, item in given.items()})
    steps = _steps(graph, ranges)
    return specialise(graph, {name: n * variable(name) for name, n in steps.items() if n > 1})


def _steps(graph: Graph, choices: list[dict[str, Range]]) -> dict[str, int]:
    """What each named size is a multiple of: because the layers need that, or by promise."""
    steps: dict[str, int] = {}
    for key, x in graph.inputs.items():
        for axis, size in enumerate(x.shape):
            if not isinstance(size, int):
                name, factor = named_part(size)
                promised = math.gcd(*(c[key].step(axis) if key in c else 1 for c in choices))
                needed = int(np.gcd.reduce(workable_sizes(name, graph.conditions))) or 1
                steps[name] = math.lcm(
                    steps.get(name, 1), needed, math.lcm(promised, factor) // factor
                )
    return steps


def choose_profile(graph: Graph, shapes: Shapes, limits: Capabilities = RTX_1_6) -> Profile:
    """Raises at once, naming the layer, if the network can't run at a corner of the range.

    The default range is halved for a TensorRT that always takes the largest shape's memory, and
    until every tensor is within its limit.
    """
    ranges = _ranges_by_input(graph, shapes)
    _check_limits(graph, ranges)
    given = [
        bind_sizes(graph.inputs, {k: r.corners[i] for k, r in ranges.items()}) for i in range(3)
    ]
    for halvings in range(0 if limits.scratch_by_shape else 1, 8):
        profile = Profile(*map(dict, given))
        _add_defaults(graph, profile, 2**halvings)
        is_given = profile.max == given[2]
        if is_given or not limits.max_elements or _largest(graph, profile) <= limits.max_elements:
            break
    for corner in ("min", "opt", "max")[: 1 if profile.min == profile.max else 3]:
        sizes = getattr(profile, corner)
        if not all(condition.is_met(sizes) for condition in graph.conditions):
            which = "" if profile.min == profile.max else f", the range's {corner}"
            with _refusing(graph, sizes, which):
                specialise(graph, sizes)
    return profile


def check_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse the shapes that an engine with run-time sizes would, as a build for them does."""
    sizes = bind_sizes(graph.inputs, shapes)
    if unmet := {condition for condition in graph.conditions if not condition.is_met(sizes)}:
        choose_profiles(graph, shapes)
        node = next(node for node in graph.nodes if unmet.intersection(node.conditions))
        with _refusing(graph, sizes):
            raise TrtDslError(
                f"The size doesn't suit the layer {node.name!r}. A named size doesn't broadcast, "
                f"and a slice's run-time bound must lie within the tensor.\n  at {node.source}"
            )


@contextmanager
def _refusing(graph: Graph, sizes: Mapping[str, int], which: str = "") -> Iterator[None]:
    try:
        yield
    except TrtDslError as error:
        given = ", ".join(f"{name}={size}" for name, size in sizes.items())
        advice = "".join(_advice(graph, name, size) for name, size in sizes.items())
        raise TrtDslError(f"The network can't run at {given}{which}.{advice}\n{error}") from None


def _check_limits(graph: Graph, ranges: Mapping[str, Range]) -> None:
    for name, x in graph.inputs.items():
        shape = ranges[name].max if name in ranges else [n for n in x.shape if isinstance(n, int)]
        if max(shape, default=1) > MAX_SIZE or math.prod(shape) > _MAX_ELEMENTS:
            raise TrtDslError(
                f"The input {name!r} can't be as large as {show(tuple(shape))}. An engine takes "
                f"sizes up to {MAX_SIZE:,}, and {_MAX_ELEMENTS:,} elements. Give a smaller shape."
            )


def multiple_of(graph: Graph, name: str) -> int:
    """The number that every workable value of a named size is a multiple of."""
    sizes = workable_sizes(name, graph.conditions)
    return int(np.gcd.reduce(sizes[1:])) if len(sizes) > 2 else 1


def _advice(graph: Graph, name: str, size: int) -> str:
    sizes = workable_sizes(name, graph.conditions)
    near = workable_sizes(name, graph.conditions, least=max(size - 2**13, 1))
    if size in near or not len(sizes):
        return ""
    if size < sizes[0]:
        return f" It needs {name} to be at least {sizes[0]}."
    if size % (multiple := multiple_of(graph, name)):
        return f" It needs {name} to be a multiple of {multiple}."
    return f" The nearest {name} that works is {_nearest(np.union1d(sizes, near), size)}."


def _ranges_by_input(graph: Graph, shapes: Shapes) -> dict[str, Range]:
    if shapes is None:
        return {}
    names = list(graph.inputs)
    if not isinstance(shapes, Mapping):
        if len(names) != 1:
            raise TrtDslError(f"Give shape as a dict by input name. They are {listing(names, 20)}.")
        shapes = {names[0]: shapes}
    if unknown := [name for name in shapes if name not in names]:
        raise TrtDslError(f"There is no input {listing(unknown)}, only {listing(names, 20)}.")
    return {k: v if isinstance(v, Range) else Range(*[as_shape(v)] * 3) for k, v in shapes.items()}


def _largest(graph: Graph, profile: Profile) -> int:
    """The elements of the largest tensor."""
    shapes = {spec.shape for node in graph.nodes for spec in node.specs}
    return max(math.prod(substitute(size, profile.max) for size in shape) for shape in shapes)


def _add_defaults(graph: Graph, profile: Profile, divisor: int) -> None:
    sides = {}
    usable = [each for each in graph.conditions if each.exact or len(variables(each.size)) == 1]
    for x in graph.inputs.values():
        for axis, size in enumerate(x.shape):
            if isinstance(size, int) or (part := named_part(size))[0] in profile.min:
                continue
            name, multiple = part
            is_batch = axis == 0 and x.ndim > 1
            side = _DEFAULT_VOLUME_SIDE if x.ndim > 4 else _DEFAULT_SIDE
            usual, most = _DEFAULT_BATCH if is_batch else side
            most = math.ceil(most / divisor / multiple)
            usual = min(math.ceil(usual / multiple), most)
            sizes = workable_sizes(name, graph.conditions)
            if not len(sizes):
                raise TrtDslError(f"No value of {name} suits every layer. Give shape= to see why.")
            for corner, wanted in ((profile.min, 1), (profile.opt, usual), (profile.max, most)):
                both = workable_sizes(name, usable, corner)
                corner[name] = _nearest(both if len(both) else sizes, wanted)
            if not is_batch:
                sides[name] = sizes
    # Some layers need enough elements in all, as instance norm does, rather than on each side.
    for condition in sorted(graph.conditions, key=str):
        names = sorted(variables(condition.size) & sides.keys())
        while not condition.exact and substitute(condition.size, profile.min) < 0:
            if not (small := [name for name in names if profile.min[name] < profile.opt[name]]):
                break
            for name in small:
                profile.min[name] = int(sides[name][sides[name] > profile.min[name]][0])


def _nearest(sizes: Any, wanted: int) -> int:
    return int(sizes[np.abs(sizes - wanted).argmin()])
