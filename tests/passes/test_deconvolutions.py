import pytest
import torch

from tests.support.checks import TOLERANCES, as_built, assert_close, network, run_poisoned
from trtdsl import ops


def doubled(kernel, padding, groups):
    weight, bias = torch.randn(32, 16 // groups, kernel, kernel), torch.randn(16)
    return network(
        lambda x: ops.conv_transpose2d(x, weight, bias, 2, padding, groups=groups),
        ("n", 32, "h", "w"),
    )


@pytest.mark.parametrize(
    ("kernel", "padding", "groups", "shape", "is_kept"),
    [
        (3, 1, 1, None, False),
        (3, 1, 1, (1, 32, 1, 3), False),
        (3, 1, 1, (1, 32, 2, 3), True),
        (2, 0, 1, None, True),
        (2, 0, 2, None, False),
        (4, 1, 16, None, False),
        (2, 0, 2, (1, 32, 2, 3), False),
    ],
)
def test_only_those_at_risk_are_replaced(kernel, padding, groups, shape, is_kept):
    net, x = doubled(kernel, padding, groups), torch.randn(shape or (1, 32, 1, 3))
    built = as_built(net, shape, speedups=())
    assert bool(built.find(kind="conv_transpose2d")) == is_kept
    assert_close(built.evaluate(x), net.evaluate(x))


@pytest.mark.parametrize("shape", [None, (1, 32, 9, 8)])
def test_bf16_builds(shape):
    net, x = doubled(4, 1, 1), torch.randn(1, 32, 9, 8)
    assert_close(as_built(net, shape, precision="bf16", speedups=()).evaluate(x), net.evaluate(x))
    assert net.build_engine(shape, "bf16", rewrites=False, verify=False).precision == "bf16"


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("kernel", "padding", "groups"), [(3, 1, 1), (2, 0, 1), (2, 0, 2)])
def test_on_the_gpu(kernel, padding, groups, precision):
    net = doubled(kernel, padding, groups)
    engine = net.build_engine(precision=precision, rewrites=False, verify=False)
    for shape in [(1, 32, 1, 1), (1, 32, 1, 3), (2, 32, 9, 8)]:
        x = torch.randn(shape)
        assert_close(run_poisoned(engine, x), net.evaluate(x), max(TOLERANCES[precision], 1e-2))
