"""Zero padding goes into the convolution or pooling after it, and no other padding does."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network
from trtdsl import ops


@pytest.mark.parametrize(
    ("padding", "is_folded"),
    [
        (((0, 1, 0, 1),), True),
        (((2, 2),), True),
        (((3, 0, 0, 0),), False),
        (((1, -1),), False),
        (((1, 1, 1, 1), "reflect"), False),
        (((1, 1), "constant", 2.0), False),
    ],
)
def test_it_keeps_the_result(padding, is_folded):
    weight, x = torch.randn(4, 2, 3, 3), torch.randn(1, 2, 8, 7)
    net = network(lambda x: ops.conv2d(ops.pad(x, *padding), weight, stride=2), ("n", 2, "h", "w"))
    built = as_built(net, speedups=())
    assert (not built.find(kind="pad")) == is_folded
    assert_close(built.evaluate(x), F.conv2d(F.pad(x, *padding), weight, stride=2))


@pytest.mark.parametrize(
    ("before", "padding", "pool", "is_folded"),
    [
        ("relu", (1, 1, 1, 1), {"kernel_size": 3, "stride": 2}, True),
        ("relu", (0, 1, 0, 1), {"kernel_size": 2, "stride": 1, "ceil_mode": True}, True),
        ("relu", (0, 2, 1, 1), {"kernel_size": 5, "stride": 2}, True),
        ("relu", (0, 1, 0, 1), {"kernel_size": 3, "stride": 2}, False),
        ("relu", (1, 0), {"kernel_size": 2, "stride": 1}, False),
        ("relu", (2, 2), {"kernel_size": 3}, False),
        ("relu", (0, 0, 0, 0, 1, 1), {"kernel_size": 3}, False),
        ("relu", (1, 1), {"kernel_size": 3, "stride": 2, "ceil_mode": True}, False),
        ("relu", (1, 1), {"kernel_size": 3, "padding": 1}, False),
        ("tanh", (1, 1, 1, 1), {"kernel_size": 3, "stride": 2}, False),
    ],
)
def test_a_pooling_takes_it_after_a_relu(before, padding, pool, is_folded):
    def model(library, x):
        return library.max_pool2d(library.pad(getattr(library, before)(x), padding), **pool)

    built = as_built(network(lambda x: model(ops, x), ("n", 2, "h", "w")), speedups=())
    assert (not built.find(kind="pad")) == is_folded
    for x in (torch.randn(1, 2, 8, 7) - 1, torch.randn(2, 2, 7, 10) - 1):
        assert_close(built.evaluate(x), model(F, x))
