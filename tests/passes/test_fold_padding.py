"""Zero padding goes into the convolution after it, and no other padding does."""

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
