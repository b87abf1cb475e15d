"""Grouped convolutions that TensorRT-RTX mixes up when it compiles kernels for one shape."""

import pytest
import torch

from tests.support.checks import assert_close, network, run_poisoned
from trtdsl import Range, ops
from trtdsl.build.description import read_description


def side_by_side(channels, *forms):
    """A convolution for each kernel size, dilation and number of groups."""

    def convolution(x, kernel, dilation, groups):
        weight = torch.randn(channels, channels // groups, kernel, kernel)
        return ops.conv2d(x, weight, None, 1, kernel // 2 * dilation, dilation, groups)

    return network(lambda x: [convolution(x, *form) for form in forms], ("n", channels, "h", "w"))


@pytest.mark.parametrize(
    ("forms", "shape", "wanted"),
    [
        ([(3, 1, 8), (5, 1, 8)], None, True),
        ([(3, 1, 8), (5, 1, 8)], (1, 8, 9, 9), False),
        ([(3, 1, 8), (3, 1, 8)], None, False),
        ([(3, 1, 8), (5, 1, 4)], None, False),
        ([(3, 1, 1), (5, 1, 1)], None, False),
    ],
)
def test_a_plan_says_whether_it_has_twins(forms, shape, wanted):
    plan = side_by_side(8, *forms).build_engine(shape, verify=False).plan
    assert read_description(plan).has_twins == wanted


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("groups", [1, 120, 480])
@pytest.mark.parametrize("other", [(5, 1), (1, 1), (3, 2)], ids=str)
def test_at_many_shapes(precision, groups, other):
    """Each shape is a new chance for the fault."""
    net = side_by_side(480, (3, 1, groups), (*other, groups))
    shape = Range((1, 480, 1, 1), (1, 480, 32, 32), (2, 480, 64, 64))
    engine = net.build_engine(shape, precision, verify=False)
    for side in range(3, 13):
        x = torch.randn(1, 480, side, side + 2)
        assert_close(run_poisoned(engine, x), net.evaluate(x), 1e-2)
