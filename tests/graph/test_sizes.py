import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtdsl import TrtDslError
from trtdsl.compile.float_sizes import by_ratio_in_integers, scaled_in_integers
from trtdsl.graph.size import ARRAY_FUNCTIONS, bounds, maximum, minimum, substitute, variable

h, w = variable("h"), variable("w")


def combine(parts):
    general = st.sampled_from([operator.add, operator.sub, operator.mul, maximum, minimum])
    dividing = st.sampled_from([operator.floordiv, operator.mod])
    divisors = st.integers(1, 9) | st.sampled_from(["h", "w"])
    return st.tuples(general, parts, parts) | st.tuples(dividing, parts, divisors)


expressions = st.recursive(st.integers(-5, 9) | st.sampled_from(["h", "w"]), combine, max_leaves=8)


def value(tree, names):
    if isinstance(tree, tuple):
        return tree[0](value(tree[1], names), value(tree[2], names))
    return names.get(tree, tree)


@given(expressions, st.integers(1, 300), st.integers(1, 300))
def test_simplifying_keeps_the_value_and_bounds_hold(tree, height, width):
    size, numbers = value(tree, {"h": h, "w": w}), {"h": height, "w": width}
    assert substitute(size, numbers) == value(tree, numbers)
    low, high = bounds(size, {"h": (1, 300), "w": (1, 300)})
    assert low <= value(tree, numbers) <= high


def test_the_equalities_of_real_networks_are_plain():
    assert h // 2 // 2 == h // 4
    assert (h + 2 - 3) // 1 + 1 == h
    assert ((32 * h - 1) // 2 + 1) * 2 == 32 * h
    assert (8 * h * w) // (h * w) == 8


@pytest.mark.parametrize("scale", [0.29, 0.57, 1.1, 1 / 3, 2.3, math.pi])
def test_a_scale_factor_in_integers_rounds_as_pytorch_does(scale):
    size = scaled_in_integers(h, scale, (1, 1000))
    assert all(substitute(size, {"h": n}) == math.floor(n * scale) for n in range(1, 1001))


@pytest.mark.parametrize("target", [800, 1333, 96])
def test_a_ratio_in_integers_rounds_as_python_does(target):
    for side in range(30, 2200):
        for size in (side, side * 3 // 2, side * 3 // 4, side + 7):
            assert by_ratio_in_integers(size, target, side) == math.floor(size * (target / side))


@pytest.mark.parametrize("target", [200, 800, 1333])
def test_a_ratio_fits_the_32_bit_sizes_of_tensorrt_8(target):
    def in_32_bits(function):
        return lambda *operands: function(*(np.asarray(x).astype(np.int32) for x in operands))

    size, side = np.meshgrid(np.arange(32, 4097, 37), np.arange(32, 4097))
    functions = {name: in_32_bits(function) for name, function in ARRAY_FUNCTIONS.items()}
    found = substitute(by_ratio_in_integers(h, target, w), {"h": size, "w": side}, functions)
    wanted = np.floor(size * (target / side))
    assert (found == wanted)[wanted < 8192].all()


@pytest.mark.parametrize("use", [int, bool, lambda n: n > 3, lambda n: n / 2, lambda n: n * 0.5])
def test_what_needs_a_value_is_refused(use):
    with pytest.raises(TrtDslError, match="only at run time"):
        use(h)
