"""TensorRT-RTX 1.6.1 takes one of these matrix products for another, if they have no batch axis."""

import re
import warnings

import pytest
import torch

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops, scope

ALIKE = [(1024, 10, 4, 6), (6, 8, 32, 36), (8, 16, 8, 16), (624, 64, 40, 56), (32, 264, 296, 312)]
"""The rows, the inner size, and the two widths."""
RANGES = {"x": Range((2, 8), (32, 32), (1024, 264)), "y": Range((8, 4), (32, 32), (264, 312))}


def exact(*shape):
    """Numbers whose products and sums lose nothing in TF32 or FP16."""
    return torch.randint(-2, 3, shape).float()


def ranks_of_products(engine):
    """As the plan has them, after TensorRT's own reshapes."""
    plan = engine.plan
    results = re.findall(rb'fully_connected=\{ name=\S+ output=\{("[^"]+")', plan)
    dims = (rb"dims=\{([^}]*)\} [^\n]*? name=" + re.escape(name) for name in results)
    return {len(re.search(pattern, plan)[1].split()) for pattern in dims}


@pytest.mark.parametrize("shape", [("n", 16), ("n", 6, 16), (1, "n", 16), (2, 3, "n", 16)])
def test_a_product_whose_sizes_vary_has_a_batch_in_the_plan(shape):
    weight, bias = torch.randn(8, 16), torch.randn(8)
    net = network(lambda x: ops.linear(x, weight, bias), shape)
    least, most = (tuple(n if size == "n" else size for size in shape) for n in (2, 9))
    x, span = torch.randn(most), Range(least, most, most)
    assert_close(as_built(net, span).evaluate(x), x @ weight.T + bias)
    assert ranks_of_products(net.build_engine(span, verify=False)) == {3}


@pytest.mark.parametrize(("tf32", "rank"), [(True, 2), (False, 3)])
def test_a_product_of_fixed_sizes_stays_as_it_is_unless_speed_comes_second(tf32, rank):
    net = network(lambda x: ops.linear(x, torch.randn(8, 16)), (2, 6, 16))
    engine = net.build_engine(precision="fp32", tf32=tf32, verify=False)
    assert ranks_of_products(engine) == {rank}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_product_does_not_keep_the_width_of_an_earlier_call(precision):
    with scope(precision=precision):
        net = network(ops.matmul, ("m", "2*k"), ("2*k", "2*n"))
    with net.build_engine(RANGES, precision, verify=False, specialize=False) as engine:
        for rows, inner, *widths in ALIKE:
            for width in widths:
                x, y = exact(rows, inner), exact(inner, width)
                assert_close(run_poisoned(engine, x, y), x @ y, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", ALIKE)
@pytest.mark.parametrize("rows", ["m", None])
def test_a_product_does_not_take_the_width_of_another_layer(sizes, rows):
    """With a fixed number of rows, it takes the check and the cautious form."""
    count, inner, *widths = sizes
    a, b = (exact(inner, width) for width in widths)
    net = network(lambda x, y: (x @ a, y @ b), *[(rows or count, inner)] * 2)
    span = rows and dict.fromkeys("xy", Range((2, inner), (2, inner), (count, inner)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fails on the usual form")
        engine = net.build_engine(span, "fp32", verify=not rows)
    x, y = exact(2, count, inner)
    assert_close(run_poisoned(engine, x, y), [x @ a, y @ b], 0)


@pytest.mark.gpu
def test_nor_does_a_part_of_a_split_product():
    weight, x = torch.randn(3, 9), torch.randn(2, 4, 16, 8, 9)
    net = network(lambda x: ops.linear(x, weight), x.shape)
    engine = net.build_engine(precision="fp32", tf32=False, verify=False)
    assert_close(run_poisoned(engine, x), x @ weight.T, 1e-6)
