import pytest
import torch

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import ops


def doubled(kernel, padding):
    weight, bias = torch.randn(32, 16, kernel, kernel), torch.randn(16)
    return network(lambda x: ops.conv_transpose2d(x, weight, bias, 2, padding), ("n", 32, "h", "w"))


@pytest.mark.parametrize(
    ("kernel", "padding", "shape", "is_kept"),
    [
        (3, 1, None, False),
        (3, 1, (1, 32, 1, 3), False),
        (3, 1, (1, 32, 2, 3), True),
        (2, 0, None, True),
    ],
)
def test_only_those_that_may_be_short_are_replaced(kernel, padding, shape, is_kept):
    net, x = doubled(kernel, padding), torch.randn(shape or (1, 32, 1, 3))
    built = as_built(net, shape, speedups=())
    assert bool(built.find(kind="conv_transpose2d")) == is_kept
    assert_close(built.evaluate(x), net.evaluate(x))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (2, 0)])
def test_on_the_gpu(kernel, padding, precision):
    net = doubled(kernel, padding)
    engine = net.build_engine(precision=precision, rewrites=False, verify=False)
    for shape in [(1, 32, 1, 1), (1, 32, 1, 3), (2, 32, 9, 8)]:
        x = torch.randn(shape)
        assert_close(run_poisoned(engine, x), net.evaluate(x), 1e-2)
