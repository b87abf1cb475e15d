import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checks import TOLERANCES, as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops

sides = st.integers(1, 9)


def twins(channels, groups, kernels, stride=1, dilations=(1, 1, 1)):
    def convolutions(x):
        for kernel, dilation in zip(kernels, dilations, strict=False):
            weight = torch.randn(channels, channels // groups, kernel, kernel)
            yield ops.conv2d(x, weight, None, stride, kernel // 2 * dilation, dilation, groups)

    return network(lambda x: list(convolutions(x)), ("n", channels, "h", "w"))


@given(sides, sides, st.sampled_from([1, 2, 4]), st.integers(1, 3), st.permutations([2, 3, 5]))
def test_spare_rows_change_no_result(height, width, groups, stride, kernels):
    net, x = twins(4, groups, kernels, stride), torch.randn(2, 4, height, width)
    built = as_built(net, precision="fp32", speedups=())
    assert len(built.find(kind="pad")) == 2
    assert_close(built.evaluate(x), net.evaluate(x))


def test_other_convolutions_are_left_alone():
    for net, shape in ((twins(8, 8, (3, 5)), (1, 8, 9, 9)), (twins(8, 8, (3, 3, 1)), None)):
        assert [layer.kind for layer in as_built(net, shape, speedups=()).layers].count("pad") == 0


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("groups", [1, 120, 480])
@pytest.mark.parametrize(
    ("kernels", "dilations"), [((3, 5), (1, 1)), ((1, 3), (1, 1)), ((3, 3), (1, 2))], ids=str
)
def test_at_many_shapes(precision, groups, kernels, dilations):
    """Each shape is a new chance for the fault."""
    net = twins(480, groups, kernels, dilations=dilations)
    shape = Range((1, 480, 1, 1), (1, 480, 32, 32), (2, 480, 64, 64))
    engine = net.build_engine(shape, precision, verify=False)
    for side in range(3, 13):
        x = torch.randn(1, 480, side, side + 2)
        assert_close(run_poisoned(engine, x), net.evaluate(x), TOLERANCES["fp16"])
