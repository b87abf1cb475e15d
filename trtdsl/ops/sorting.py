"""A stable sort of any length. TensorRT's top-k stops at 3,840, and promises no order for ties."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.graph.apply import apply_many, check_tensors, operator
from trtdsl.graph.scope import scope
from trtdsl.graph.size import bounds
from trtdsl.graph.spec import FLOATS, Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import axis, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.indexing import gather, sliced
from trtdsl.ops.placing import placed
from trtdsl.ops.reduction import Ranked, TopK, any
from trtdsl.ops.scans import cumsum
from trtdsl.ops.shape import full
from trtdsl.ops.special import isnan

RADIX = 16
_MOST_PAIRS = 2**25
_SHORT = 64
"""Up to this length, or that many pairs in all, each element is compared with every other."""


@dataclass(frozen=True, eq=False)
class Sort(TopK, tag="sort"):
    """`k` is the size of the axis."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        axis(self.dim, x.ndim)
        return x, Spec(x.shape, "int64")

    def expand(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape[self.dim] == 1:  # whose scatter TensorRT-RTX can't build
            return x, full(x.shape, 0)
        moved = x.transpose(self.dim, -1)
        rows = moved.reshape(-1, moved.shape[-1])
        rows = rows.to("int32") if x.dtype in ("bool", "uint8") else rows
        count, length = (bounds(size)[1] for size in rows.shape)
        if length <= _SHORT or count * length**2 <= _MOST_PAIRS:
            order = _order_by_pairs(rows, self.largest)
        else:
            digits = _digits_of_floats(rows) if x.dtype in FLOATS else _digits_of_integers(rows)
            order = order_by_digits([RADIX - 1 - d if self.largest else d for d in digits])
        order = order.to("int64").reshape(moved.shape).transpose(self.dim, -1)
        return gather(x, self.dim, order), order

    def reference(self, x: Any) -> Any:
        return tuple(x.sort(dim=self.dim, descending=self.largest, stable=True))


def _order_by_pairs(rows: Tensor, descending: bool) -> Tensor:
    places = arange(rows.shape[1], dtype="int32")
    mine, other = rows[:, :, None], rows[:, None]
    a, b = (mine, other) if descending else (other, mine)
    before, after = a < b, a > b
    if rows.dtype in FLOATS:  # NaN is the largest
        before, after = before | (isnan(b) & ~isnan(a)), after | (isnan(a) & ~isnan(b))
    ranks = (before | (~after & (places < places[:, None]))).sum(2)
    places = places.expand(rows.shape)
    return placed(places, 1, ranks, places)


def order_by_digits(digits: list[Tensor]) -> Tensor:
    """A radix sort of each row. The digits are below `RADIX`, and the least one comes first."""
    shape = digits[0].shape
    order = arange(shape[1], dtype="int32").expand(shape)
    for index, digit in enumerate(digits):
        digit = gather(digit, 1, order) if index else digit
        marks = e.eq(digit[:, None], arange(RADIX, dtype=digit.dtype)[:, None]).flatten(1)
        places = digit.to("int64") * shape[1] + arange(shape[1])
        order = placed(order, 1, gather(cumsum(marks, 1), 1, places) - 1, order)
    return order


def digits_of(x: Tensor, count: int) -> Iterator[Tensor]:
    """The last of them takes all that is left, with the sign."""
    for _ in range(count - 1):
        rest = x // RADIX
        yield x - rest * RADIX
        x = rest
    yield x


def _digits_of_integers(x: Tensor) -> list[Tensor]:
    *digits, last = digits_of(x, 8 if x.dtype == "int32" else 16)
    return [*digits, last + RADIX // 2]


def _digits_of_floats(x: Tensor) -> list[Tensor]:
    """TensorRT can't show a float's bits, so exact scalings find its exponent and mantissa."""
    with scope(precision="fp32"):
        size = abs(x.to("float32"))
        is_finite, is_small = size < math.inf, size < 1
        size = e.where(is_small, size * 2.0**126, e.where(is_finite, size, 0.0))
        exponent = e.where(is_small, 0, e.where(is_finite, 126, e.where(isnan(x), 255, 254)))
        for bits in 2 ** np.arange(6, -1, -1):
            is_above = size >= 2.0**bits
            size = e.where(is_above, size * 2.0**-bits, size)
            exponent = exponent + e.where(is_above, bits, 0)
        mantissa = (size * 2.0**23).to("int32")
        mantissa = e.where(x < 0, 2**24 - 1 - mantissa, mantissa)
        exponent = e.where(x < 0, 255 - exponent, 256 + exponent).to("int32")
    return [*digits_of(mantissa, 6), *digits_of(exponent, 3)]


@operator
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Ranked:
    """The sorted values and their indices. It is always stable."""
    check_tensors(x)
    return Ranked(*apply_many(Sort(x.shape[axis(dim, x.ndim)], plain(dim), bool(descending)), x))


def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return sort(x, dim, descending).indices


@operator
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle values. With `dim`, its index too."""
    check_tensors(x)
    if dim is None:
        return median(x.flatten(), 0).values
    size, dim = x.shape[axis(dim, x.ndim)], axis(dim, x.ndim)
    ranked = sort(x, dim)
    parts = [sliced(part, dim, (size - 1) // 2, (size + 1) // 2) for part in ranked]
    if x.dtype in FLOATS:
        has_nan = any(isnan(x), dim, keepdim=True)
        lasts = (sliced(part, dim, size - 1, None) for part in ranked)
        parts = [e.where(has_nan, last, part) for last, part in zip(lasts, parts, strict=True)]
    return Ranked(*(part if keepdim else part.squeeze(dim) for part in parts))
