"""The shapes that a program takes, and holding a call's shapes against them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.spec import show


@dataclass(frozen=True)
class Range:
    """The shapes that an input may have. The engine is tuned for `opt`.

    `multiple` promises that each varying size but the batch is a multiple of it, which lets more
    rewrites apply. A tuple has a number for each dimension.
    """

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]
    multiple: int | tuple[int, ...] = field(default=1, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("min", "opt", "max"):
            object.__setattr__(self, name, as_shape(getattr(self, name)))
        same_rank = len(self.min) == len(self.opt) == len(self.max)
        if not same_rank or any(not a <= b <= c for a, b, c in zip(*self.corners, strict=True)):
            raise TrtDslError(f"{self!r} needs min <= opt <= max in every dimension.")
        given = self.multiple
        steps = (1, *[given] * len(self.min))[:-1] if isinstance(given, int) else given
        if len(as_shape(steps)) != len(self.min):
            raise TrtDslError(f"multiple must be one number, or {len(self.min)} of them.")
        object.__setattr__(self, "multiple", given if isinstance(given, int) else tuple(given))

    def step(self, axis: int) -> int:
        if not isinstance(self.multiple, int):
            return self.multiple[axis]
        return self.multiple if axis and self.min[axis] < self.max[axis] else 1

    def holds(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    @property
    def corners(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        return self.min, self.opt, self.max

    def __str__(self) -> str:
        return show(self.min) if self.min == self.max else f"{show(self.min)} to {show(self.max)}"


Shapes: TypeAlias = Sequence[int] | Range | Mapping[str, Sequence[int] | Range] | None
ManyShapes: TypeAlias = Shapes | Sequence[Shapes]
InputShapes: TypeAlias = tuple[tuple[int, ...], ...]
"""The shape of each input of a call, in order."""


@dataclass(frozen=True)
class Port:
    """An input or an output of an engine."""

    dtype: str
    shape: tuple[int, ...]
    """With -1 for a size that varies."""
    ranges: tuple[Range, ...] = ()
    """For an input, the shapes that it may have."""
    multiples: tuple[int, ...] = ()
    """For an input, what each of its sizes must be a multiple of."""


def as_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not all(
        isinstance(size, numbers.Integral) and int(size) >= 1 for size in shape
    ):
        raise TrtDslError(
            f"A shape must be whole numbers of at least 1, like (1, 3, 512, 512), not {shape!r}. "
            "For sizes that vary, give a trtdsl.Range."
        )
    return tuple(map(int, shape))


def check_shape(name: str, shape: tuple[int, ...], port: Port) -> None:
    if shape == port.ranges[0].opt:
        return
    if not any(shapes.holds(shape) for shapes in port.ranges):
        raise TrtDslError(
            f"The input {name!r} has the shape {show(shape)}, but the engine takes "
            f"{' or '.join(map(str, port.ranges))}. Reshape the input, or build the engine with a "
            "shape or Range that covers it."
        )
    for axis, (size, multiple) in enumerate(zip(shape, port.multiples, strict=True)):
        if size % multiple:
            raise TrtDslError(
                f"The input {name!r} has the shape {show(shape)}, but the network needs dimension "
                f"{axis} to be a multiple of {multiple}. Pad or resize the input."
            )


def shapes_of_a_call(ports: Mapping[str, Port], given: Shapes) -> InputShapes:
    """From one shape or a dict by name, in which the inputs that never vary may be left out."""
    varying = [name for name, port in ports.items() if -1 in port.shape] or list(ports)[:1]
    named: Mapping[str, Any] = given if isinstance(given, Mapping) else {varying[0]: given}
    if not set(varying) <= named.keys() <= ports.keys():
        raise TrtDslError(f"Give a dict with a shape for each of {listing(varying, 20)}.")
    shapes = {name: as_shape(named.get(name, port.shape)) for name, port in ports.items()}
    for name, port in ports.items():
        check_shape(name, shapes[name], port)
    choose_range(ports, shapes)
    return tuple(shapes.values())


def choose_range(ports: Mapping[str, Port], shapes: Mapping[str, tuple[int, ...]]) -> int:
    """Of the ranges that hold every input, the one that is tuned for the nearest size."""
    distances = {
        index: sum(
            abs(math.log(a / b))
            for name, shape in shapes.items()
            for a, b in zip(shape, ports[name].ranges[index].opt, strict=True)
        )
        for index in range(len(next(iter(ports.values())).ranges))
        if all(ports[name].ranges[index].holds(shape) for name, shape in shapes.items())
    }
    if not distances:
        shown = ", ".join(f"{name} {show(shape)}" for name, shape in shapes.items())
        raise TrtDslError(f"No one range of the engine holds all of {shown}. Build one that does.")
    return min(distances, key=distances.__getitem__)


def ranges_of(ports: Mapping[str, Port]) -> list[dict[str, Range]]:
    """The `shape` argument that builds an engine with these inputs."""
    return [
        {name: replace(port.ranges[index], multiple=port.multiples) for name, port in ports.items()}
        for index in range(len(next(iter(ports.values())).ranges))
    ]


def show_shapes(shapes: InputShapes) -> str:
    return ", ".join(map(show, shapes))
