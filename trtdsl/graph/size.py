"""Sizes that are known only at run time, as integer expressions in a canonical form.

The form makes the equalities of real networks plain: `h // 2 // 2` is `h // 4`. SymPy doesn't
simplify floor division that far, and takes longer to import than a UNet takes to build.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from trtdsl.errors import TrtDslError

Size: TypeAlias = "int | Symbolic"
Shape: TypeAlias = "tuple[Size, ...]"
Product: TypeAlias = "tuple[str | Call, ...]"
Bounds: TypeAlias = "tuple[int, int]"

_Ranges: TypeAlias = "tuple[tuple[str, Bounds], ...]"

_UNBOUNDED = (1, 2**62)
_MAX_TERMS = 10_000


@dataclass(frozen=True)
class Call:
    """A factor that isn't a name: `left // right`, their larger, or `floor(left * right)`.

    Only the `right` of that last one may be a "ratio", which is `left / right` in floating point.
    """

    function: Literal["floordiv", "max", "scale", "ratio"]
    left: Size
    right: Any

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        if self.function == "max":
            return f"max({self.left}, {self.right})"
        if self.function == "scale":
            return f"floor({_grouped(self.left)}*{self.right})"
        sign = "/" if self.function == "ratio" else "//"
        return f"{_grouped(self.left)}{sign}{_grouped(self.right)}"


@dataclass(frozen=True, repr=False)
class Symbolic:
    """A sum of products. It takes `+ - * // %` with integers and with its own kind."""

    terms: tuple[tuple[Product, int], ...]

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)]) if is_size(other) else _refuse(other)

    def __mul__(self, other: Size) -> Size:
        if not is_size(other):
            return _refuse(other)
        if len(self.terms) * len(_terms(other)) > _MAX_TERMS:
            raise TrtDslError(f"A size has over {_MAX_TERMS:,} terms. Work it out more simply.")
        return _sum((p + q, a * b) for p, a in self.terms for q, b in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if is_size(other) else _refuse(other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self) if is_size(other) else _refuse(other)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __truediv__(self, other: object) -> Any:
        return _refuse(other)

    def __rtruediv__(self, other: object) -> Any:
        return _refuse(other)

    def _unknown(self, *_: object) -> NoReturn:
        raise TrtDslError(
            f"The size {self} is known only at run time, so Python can't branch on it or make it a "
            "number. Compute with + - * // %, or give the network's input a fixed size."
        )

    __bool__ = __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown

    @cached_property
    def _text(self) -> str:
        text = ""
        for factors, coefficient in self.terms:
            parts = [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            alone = len(parts) + len(factors) == 1 and (coefficient > 0 or bool(text))
            parts += [f"({f})" if _is_division(f) and not alone else str(f) for f in factors]
            text += ("-" if coefficient < 0 else "+" * bool(text)) + "*".join(parts)
        return text

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self._text == other._text


def variable(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


def is_size(value: object) -> bool:
    return isinstance(value, Symbolic | numbers.Integral) and not isinstance(value, bool)


def all_fixed(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def maximum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    return _factor(Call("max", *sorted((a, b), key=str)))


def minimum(a: Size, b: Size) -> Size:
    return a + b - maximum(a, b)


def ratio(target: int, size: Size) -> float | Symbolic:
    """The scale factor, for `scaled`, that brings `size` to `target`."""
    return target / size if isinstance(size, int) else _factor(Call("ratio", target, size))


def scaled(size: Size, scale: float | Symbolic) -> Size:
    """`floor(size * scale)` in double precision, which is how PyTorch sizes a resize."""
    if isinstance(scale, Symbolic):
        return _factor(Call("scale", size, scale))
    if isinstance(size, int):
        return math.floor(size * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 1024:  # so the product is exact
        return size * numerator // denominator
    return _factor(Call("scale", size, float(scale)))


@lru_cache(4096)
def variables(size: Size) -> frozenset[str]:
    names: set[str] = set()
    for factors, _ in size.terms if isinstance(size, Symbolic) else ():
        for factor in factors:
            names |= (
                {factor}
                if isinstance(factor, str)
                else variables(factor.left) | variables(factor.right)
            )
    return frozenset(names)


def names_in(value: object) -> set[str]:
    """Those of the sizes in a value, or in tuples of values."""
    if isinstance(value, tuple):
        return set().union(*map(names_in, value))
    return set(variables(value)) if isinstance(value, Symbolic) else set()


Functions: TypeAlias = Mapping[str, Callable[[Any, Any], Any]]

SIZE_FUNCTIONS: Functions = {
    "floordiv": operator.floordiv,
    "max": maximum,
    "scale": scaled,
    "ratio": ratio,
}
ARRAY_FUNCTIONS: Functions = {
    "floordiv": np.floor_divide,
    "max": np.maximum,
    "ratio": np.true_divide,
    "scale": lambda sizes, scale: np.floor(sizes * scale).astype(np.int64),
}


def substitute(size: Any, values: Mapping[str, Any], functions: Functions = SIZE_FUNCTIONS) -> Any:
    """`size` with `values` for its names. With other `functions`, they can be arrays."""
    calls: dict[Call, Any] = {}

    def total(size: Any) -> Any:
        if not isinstance(size, Symbolic):
            return size
        return sum(math.prod(map(value, factors), start=k) for factors, k in size.terms)

    def value(factor: str | Call) -> Any:
        if isinstance(factor, str):
            return values[factor] if factor in values else variable(factor)
        if factor not in calls:
            calls[factor] = functions[factor.function](total(factor.left), total(factor.right))
        return calls[factor]

    return total(size)


def bounds(size: Size, ranges: Mapping[str, Bounds] | None = None) -> Bounds:
    """Limits, not always tight, of `size`. A name that `ranges` lacks is at least 1."""
    return _bounds(size, tuple((ranges or {}).items()))


def _bounds(size: Any, ranges: _Ranges) -> Bounds:
    if not isinstance(size, Symbolic):
        return size, size
    low = high = 0
    for factors, coefficient in size.terms:
        term = coefficient, coefficient
        for factor in factors:
            term = _corners(operator.mul, term, _factor_bounds(factor, ranges))
        low, high = low + term[0], high + term[1]
    return low, high


@lru_cache(4096)
def _factor_bounds(factor: str | Call, ranges: _Ranges) -> Bounds:
    if isinstance(factor, str):
        return dict(ranges).get(factor, _UNBOUNDED)
    right = _bounds(factor.right, ranges)
    if factor.function in ("floordiv", "ratio"):
        right = max(right[0], 1), max(right[1], 1)
    return _corners(SIZE_FUNCTIONS[factor.function], _bounds(factor.left, ranges), right)


def _corners(function: Callable[[Any, Any], Any], left: Bounds, right: Bounds) -> Bounds:
    values = [function(a, b) for a in left for b in right]
    return min(values), max(values)


def _terms(size: Size) -> tuple[tuple[Product, int], ...]:
    return size.terms if isinstance(size, Symbolic) else (((), int(size)),)


def _sum(terms: Iterable[tuple[Product, int]]) -> Size:
    totals: Counter[Product] = Counter()
    for factors, coefficient in terms:
        totals[tuple(sorted(factors, key=str))] += coefficient
    kept = [(factors, total) for factors, total in totals.items() if total]
    if not any(factors for factors, _ in kept):
        return totals[()]
    kept.sort(key=lambda term: (-len(term[0]), list(map(str, term[0]))))
    return Symbolic(tuple(kept))


def _factor(call: Call) -> Symbolic:
    return Symbolic((((call,), 1),))


def _floordiv(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, Symbolic):
        return _divide_by_symbolic(size, divisor)
    divisor = int(divisor)
    if divisor == 0:
        raise TrtDslError(f"The size {size} is divided by zero.")
    if divisor < 0:
        return _floordiv(-size, -divisor)
    if isinstance(size, Symbolic) and size.terms[0][1] < 0:
        return -_floordiv(divisor - 1 - size, divisor)
    whole = _sum((factors, k // divisor) for factors, k in _terms(size))
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(k for factors, k in rest.terms if factors))
    rest, divisor = _sum((factors, k // common) for factors, k in rest.terms), divisor // common
    for factors, coefficient in _terms(rest):
        match factors:
            case (Call("floordiv", left, int(right)) as call,) if coefficient == 1:
                return whole + (left + (rest - _factor(call)) * right) // (right * divisor)
    return whole + _factor(Call("floordiv", rest, divisor))


def _divide_by_symbolic(size: Size, divisor: Symbolic) -> Size:
    """Cancel the divisor where it leaves no remainder, by long division on its leading term."""
    (lead, lead_coefficient), *_ = divisor.terms
    quotient: Size = 0
    rest = size
    while rest != 0:
        (factors, coefficient), *_ = _terms(rest)
        if Counter(lead) - Counter(factors) or coefficient % lead_coefficient:
            return _factor(Call("floordiv", size, divisor))
        others = tuple((Counter(factors) - Counter(lead)).elements())
        step = _sum([(others, coefficient // lead_coefficient)])
        quotient, rest = quotient + step, rest - step * divisor
    return quotient


def _is_division(factor: str | Call) -> bool:
    return isinstance(factor, Call) and factor.function == "floordiv"


def _grouped(size: Size) -> str:
    return str(size) if str(size).isidentifier() or isinstance(size, int) else f"({size})"


def _refuse(other: object) -> Size:
    if isinstance(other, numbers.Real | Symbolic):
        raise TrtDslError(
            "A size that is known only at run time takes only + - * // % with whole numbers. For "
            "other arithmetic, make it a tensor with ops.constant(size)."
        )
    return NotImplemented  # type: ignore[no-any-return]
