"""The arithmetic that exporters do on shapes, followed in named sizes so that it needs no layer."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.size import Call, Product, Size, Symbolic, bounds, maximum

_MAX_DENOMINATOR = 10_000
_MAX_TEXT = 2000
"""Of one size. Each step of arithmetic can double it."""


class UndecidedError(Exception):
    """The result is no expression of the named sizes, so layers must compute it."""


@dataclass(frozen=True)
class Sizes:
    """A small tensor of which some elements are Symbolic, or for a float type, Ratios."""

    items: Array
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.items.shape)

    @property
    def ndim(self) -> int:
        return self.items.ndim


@dataclass(frozen=True)
class Ratio:
    """`top / bottom`, exactly. The bottom is above 0."""

    top: Size
    bottom: Size = 1

    @staticmethod
    def of(value: Any) -> Ratio:
        if isinstance(value, Ratio):
            return value
        if isinstance(value, Symbolic):
            return Ratio(value)
        if not math.isfinite(value):
            raise UndecidedError
        return Ratio(*(meant(value) if isinstance(value, float) else value).as_integer_ratio())

    def __add__(self, other: Ratio) -> Ratio:
        return _reduced(
            self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom
        )

    def __neg__(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        return _reduced(self.top * other.top, self.bottom * other.bottom)

    def __truediv__(self, other: Ratio) -> Ratio:
        if other.top == 0:
            raise UndecidedError
        sign = -1 if bounds(other.top)[1] < 0 else 1  # else it is a size, so above 0
        return self * Ratio(sign * other.bottom, sign * other.top)

    def floor(self) -> Ratio:
        return Ratio(self.top // self.bottom)

    def ceil(self) -> Ratio:
        return Ratio((self.top + self.bottom - 1) // self.bottom)

    def trunc(self) -> Ratio:
        above, below = _larger(self.top, 0), _larger(-self.top, 0)
        return Ratio(above // self.bottom - below // self.bottom)


def meant(value: float) -> Fraction:
    """The simple ratio that a float32 was rounded from, such as 3/5, or else its own value."""
    simple = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(value) else Fraction(value)


def _reduced(top: Size, bottom: Size) -> Ratio:
    if top // bottom * bottom == top:
        return Ratio(top // bottom)
    if isinstance(top, int) and isinstance(bottom, int):
        return Ratio(*Fraction(top, bottom).as_integer_ratio())
    return Ratio(top, bottom)


def _limits(size: Size) -> tuple[int, int]:
    """Tighter than `bounds` where a quotient meets its dividend, as in `h - 2 * (h // 2)`."""
    weights: dict[Product, Fraction] = defaultdict(Fraction)
    low = high = Fraction(0)
    waiting = [(size, Fraction(1))]
    while waiting:
        part, scale = waiting.pop()
        for factors, count in part.terms if isinstance(part, Symbolic) else [((), part)]:
            match factors:
                case (Call("floordiv", left, int(right)),):
                    waiting.append((left, scale * count / right))
                    lost = -scale * count * (right - 1) / right
                    low, high = (low + lost, high) if lost < 0 else (low, high + lost)
                case _:
                    weights[factors] += scale * count
    for factors, weight in weights.items():
        least, most = sorted(weight * end for end in bounds(Symbolic(((factors, 1),))))
        low, high = low + least, high + most
    loose = bounds(size)
    return max(math.ceil(low), loose[0]), min(math.floor(high), loose[1])


def _larger(a: Size, b: Size) -> Size:
    low, high = _limits(a - b)
    return a if low >= 0 else b if high <= 0 else maximum(a, b)


def _smaller(a: Size, b: Size) -> Size:
    return a + b - _larger(a, b)


def _choice(choose: Callable[[Size, Size], Size]) -> Callable[..., Ratio]:
    def of_two(a: Ratio, b: Ratio) -> Ratio:
        return _reduced(choose(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom)

    return lambda *values: functools.reduce(of_two, values)


def _is_less(a: Ratio, b: Ratio) -> bool:
    low, high = _limits((a - b).top)
    if low < 0 <= high:
        raise UndecidedError
    return high < 0


def _is_equal(a: Ratio, b: Ratio) -> bool:
    low, high = _limits((a - b).top)
    if low <= 0 <= high and low != high:
        raise UndecidedError
    return low == 0


def _clip(x: Ratio, low: Ratio | None = None, high: Ratio | None = None) -> Ratio:
    x = x if low is None else _choice(_larger)(x, low)
    return x if high is None else _choice(_smaller)(x, high)


ARITHMETIC: dict[str, Callable[..., Ratio | bool]] = {
    "Abs": lambda x: Ratio(_larger(x.top, -x.top), x.bottom),
    "Add": Ratio.__add__,
    "Cast": lambda x: x,
    "Ceil": Ratio.ceil,
    "Clip": _clip,
    "Div": Ratio.__truediv__,
    "Equal": _is_equal,
    "Floor": Ratio.floor,
    "Greater": lambda a, b: _is_less(b, a),
    "GreaterOrEqual": lambda a, b: not _is_less(a, b),
    "Less": _is_less,
    "LessOrEqual": lambda a, b: not _is_less(b, a),
    "Max": _choice(_larger),
    "Min": _choice(_smaller),
    "Mod": lambda a, b: a - (a / b).floor() * b,
    "Mul": Ratio.__mul__,
    "Neg": Ratio.__neg__,
    "Reciprocal": lambda x: Ratio(1) / x,
    "Relu": lambda x: _clip(x, Ratio(0)),
    "Sub": Ratio.__sub__,
}
"""Each works on one element. A result of an integer type is then rounded towards zero."""


def items_of(value: Array | Sizes) -> Array:
    return value.items if isinstance(value, Sizes) else value.astype(object)


def sizes_of(items: Any, dtype: Any) -> Array | Sizes:
    """The items in that type: an ordinary array, if none of them has a named size."""
    kind = np.dtype(dtype).kind

    def typed(item: Any) -> Any:
        if not isinstance(item, Ratio):
            return item
        if kind == "b":
            return not _is_equal(item, Ratio(0))
        item = item.trunc() if kind in "iu" and item.bottom != 1 else item
        if len(str(item)) > _MAX_TEXT:
            raise UndecidedError
        if item.bottom == 1:
            return item.top
        is_known = isinstance(item.top, int) and isinstance(item.bottom, int)
        return item.top / item.bottom if is_known else item

    array = np.asarray(np.frompyfunc(typed, 1, 1)(np.asarray(items, object)), object)
    if any(isinstance(item, Symbolic | Ratio) for item in array.flat):
        return Sizes(array, np.dtype(dtype))
    return array.astype(dtype)
