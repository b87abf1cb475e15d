import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, error, network
from trtdsl import ops

PRODUCTS = pytest.mark.parametrize(
    ("name", "shape", "weight"),
    [
        ("conv2d", (2, 3, 9, 9), (8, 3, 3, 3)),
        ("conv2d", (2, 1024, 9, 9), (64, 1024, 3, 3)),
        ("conv_transpose2d", (2, 512, 4, 4), (512, 32, 2, 2)),
        ("linear", (40, 2048), (64, 2048)),
    ],
)


def problem(name, shape, weight):
    x, weight = torch.randn(shape).relu(), torch.randn(weight)
    truth = getattr(F, name)(x.double(), weight.double())
    return network(lambda x: getattr(ops, name)(x, weight), shape), x, truth


@PRODUCTS
def test_the_parts_add_up(name, shape, weight):
    net, x, truth = problem(name, shape, weight)
    assert error(as_built(net, precision="fp32", tf32=False).evaluate(x), truth) < 1e-6


@pytest.mark.gpu
@PRODUCTS
def test_an_engine_without_tf32_is_as_accurate_as_fp32(name, shape, weight):
    net, x, truth = problem(name, shape, weight)
    assert error(net.build_engine(precision="fp32", tf32=False)(x), truth) < 1e-6


def test_a_map_goes_through_memory_before_a_top_k_picks_from_it():
    def best(x):
        y = ops.conv2d(x, torch.randn(4, 8, 3, 3)).flatten(2)
        return ops.gather(y, 2, ops.topk(y, 5, 2).indices), y[:, [2, 0]]

    net, x = network(best, (2, 8, 9, 9)), torch.randn(2, 8, 9, 9)
    built = as_built(net, precision="fp32", tf32=False)
    assert len(built.find(kind="scatter")) == 1
    assert error(built.evaluate(x), net.evaluate(x)) < 1e-6
    assert not as_built(net, precision="fp16", tf32=False).find(kind="scatter")
