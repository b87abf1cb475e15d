"""Python's own operators, which an exported program applies to sizes and to tuples."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, maximum, minimum, scaled
from trtdsl.importer.registry import CONVERTERS, converter


@dataclass(frozen=True)
class Quotient:
    """A size times a float, or over another size, on its way to being rounded."""

    size: Size
    divisor: Size = 1
    factor: float = 1.0

    def floor(self) -> Size:
        if self.factor != 1 and self.divisor != 1:
            raise ValueError("a size is both scaled and divided")
        return scaled(self.size, self.factor) // self.divisor


def _whole(value: Any) -> Any:
    if isinstance(value, Quotient) and value.divisor == value.factor == 1:
        return value.size
    return int(value) if isinstance(value, float) and value.is_integer() else value


@converter("python.mul")
def mul(a: Any, b: Any) -> Any:
    a, b = sorted(map(_whole, (a, b)), key=lambda value: isinstance(value, float))
    return Quotient(a, factor=b) if isinstance(b, float) else a * b


@converter("python.truediv")
def truediv(a: Any, b: Any) -> Quotient:
    if any(isinstance(_whole(value), float | Quotient) for value in (a, b)):
        raise ValueError("a size is divided by a fraction")
    return Quotient(_whole(a), _whole(b))


@converter("python.floor", "python.trunc", "python.sym_int")
def floor(value: Any) -> Any:
    return value.floor() if isinstance(value, Quotient) else value


@converter("python.ceil")
def ceil(value: Any) -> Any:
    if not isinstance(value, Quotient):
        return value
    return -Quotient(-value.size, value.divisor, value.factor).floor()


CONVERTERS.update(
    {"python.sym_float": Quotient, "python.sym_max": maximum, "python.sym_min": minimum}
)
CONVERTERS["python.sym_sum"] = sum
for _name in ("add", "sub", "floordiv", "mod", "neg"):
    CONVERTERS[f"python.{_name}"] = getattr(operator, _name)


@converter(operator.getitem)
def _result(results: Any, index: int) -> Any:
    require(index < len(results), f"Its result number {index + 1} is not supported.")
    return results[index]
