"""What a layer needs of its sizes: refused at once if it can't hold, else kept for run time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import LayerError
from trtdsl.graph.size import ARRAY_FUNCTIONS, Bounds, Size, bounds, substitute, variables

MAX_SIZE = 2**31 - 1
"""Of one dimension, as TensorRT's indices are 32 bits wide."""
_SPAN, _MOST_SPANS, _ENOUGH = 2**14, 256, 64


@dataclass(frozen=True)
class Condition:
    """`size == 0` if `exact`, else `size >= 0`."""

    size: Size
    exact: bool

    def is_met(self, sizes: Mapping[str, int]) -> bool:
        try:
            value = substitute(self.size, sizes)
        except ZeroDivisionError:
            return False
        return isinstance(value, int) and (value == 0 if self.exact else value >= 0)

    def holds_for(self, name: str, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            result = substitute(self.size, {name: values}, ARRAY_FUNCTIONS)
        return np.asarray(result == 0 if self.exact else result >= 0)

    def may_hold_within(self, name: str, limits: Bounds) -> bool:
        low, high = bounds(self.size, {name: limits})
        return high >= 0 and not (self.exact and low > 0)


_noted: ContextVar[list[Condition]] = ContextVar("conditions")


@contextmanager
def collecting() -> Iterator[list[Condition]]:
    """The conditions that shape rules state inside the `with` block."""
    token = _noted.set([])
    try:
        yield _noted.get()
    finally:
        _noted.reset(token)


def require(fact: object, problem: str) -> None:
    if not fact:
        raise LayerError(problem)


def require_at_least(size: Size, least: Size, problem: str) -> None:
    low, high = bounds(size - least)
    require(high >= 0, problem)
    if low < 0:
        _noted.get([]).append(Condition(size - least, exact=False))


def require_equal(a: Size, b: Size, problem: str) -> Size:
    """Require that two sizes agree, and return the simpler of them."""
    difference = a - b
    if isinstance(difference, int):
        require(difference == 0, problem)
        return a
    condition = Condition(difference, exact=True)
    if len(names := variables(difference)) == 1:
        # h and (h + 1) // 2 agree at 1, but nobody means that: they must agree at real sizes.
        least = _SPAN // 2 + 1 if variables(a) and variables(b) else 1
        require(any(map(len, _search(min(names), [condition], least))), problem)
    _noted.get([]).append(condition)
    return min(a, b, key=lambda size: (not isinstance(size, int), len(str(size))))


def workable_sizes(
    name: str,
    conditions: Iterable[Condition],
    known: Mapping[str, int] | None = None,
    least: int = 1,
) -> Array:
    """The first values of `name`, ascending, that meet every condition on it and `known` sizes."""
    filled = (
        Condition(substitute(each.size, known), each.exact) if known else each
        for each in conditions
        if name in variables(each.size)
    )
    found = np.zeros(0, np.int64)
    for values in _search(name, [each for each in filled if variables(each.size) == {name}], least):
        if len(found := np.concatenate([found, values])) >= _ENOUGH:
            break
    return found


def _search(name: str, conditions: Sequence[Condition], least: int) -> Iterator[Array]:
    """The values that meet the conditions, a span at a time. Bounds rule out most spans unseen."""
    waiting, seen = [(least + _SPAN, MAX_SIZE), (least, least + _SPAN - 1)], 0
    while waiting and seen < _MOST_SPANS:
        low, high = limits = waiting.pop()
        if seen and not all(condition.may_hold_within(name, limits) for condition in conditions):
            continue
        if high - low >= _SPAN:
            waiting += [((low + high) // 2 + 1, high), (low, (low + high) // 2)]
            continue
        values, seen = np.arange(low, high + 1), seen + 1
        for condition in conditions:
            values = values[condition.holds_for(name, values)]
        yield values
