"""Sizes that PyTorch works out in double precision, in the integers that TensorRT has."""

import itertools
from fractions import Fraction

import numpy as np

from trtdsl.graph.size import Bounds, Size, maximum, minimum


def scaled_in_integers(size: Size, scale: float, limits: Bounds) -> Size:
    """`floor(size * scale)` as double precision gives it.

    The nearest fraction p/q gives the same, except at some multiples of q, where the product falls
    just short of a whole number: 100 * 0.29 is 28.999999999999996.
    """
    low, high = max(limits[0], 1), max(limits[1], 1)
    p, q = Fraction(scale).limit_denominator(high).as_integer_ratio()
    multiples = np.arange(-(-low // q), high // q + 1) * q
    is_short = np.floor(multiples * scale) < multiples * p // q

    shortfall: Size = 0
    for short, run in itertools.groupby(
        zip(is_short, multiples, strict=True), lambda pair: pair[0]
    ):
        if short:
            values = [int(value) for _, value in run]
            shortfall += _is_above(size, values[0] - 1) - _is_above(size, values[-1])
    return size * p // q - shortfall * (1 - _is_above(size % q, 0))


def by_ratio_in_integers(size: Size, target: int, side: Size) -> Size:
    """`floor(size * (target / side))` as double precision gives it, for targets below 8192.

    That is one short where the exact result is whole, and the quotient was rounded down by enough
    to carry the product over half the gap to the number below.
    """
    whole = maximum(size * target // side, 1)
    lift = _power_of_two(side * 4096, target, range(20))  # 4096 / lift <= quotient < 8192 / lift
    rest: Size = target
    for factor in (2**14, 2**13, 2**13, lift):  # what is left of the quotient after 53 bits
        rest = maximum(rest * factor % side, 0)
    half_gap = target * lift // (8192 // _power_of_two(whole, 2, range(13)))  # fits 32 bits
    is_exact, went_down = 1 - _is_above(size * target % side, 0), _is_above(side, 2 * rest)
    is_short = _is_above(is_exact + went_down + _is_above(whole * rest, half_gap), 2)
    return size * target // side - is_short


def _power_of_two(value: Size, unit: int, exponents: range) -> Size:
    """The least power of two that, times `unit`, reaches `value`."""
    return maximum(1 + sum(2**n * _is_above(value, unit * 2**n) for n in exponents), 0)


def _is_above(value: Size, limit: Size) -> Size:
    return minimum(maximum(value - limit, 0), 1)
