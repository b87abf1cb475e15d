import pytest
import torch

from tests.ops.test_table import PyTorch
from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops, scope

SHAPE = 2, 4, 9, 24
WEIGHT = torch.randn(4, 4, 1, 1, generator=torch.Generator().manual_seed(0))
SHAPES = pytest.mark.parametrize("shape", [SHAPE, Range(SHAPE, SHAPE, (2, 4, 69, 33))])


def read_twice(functions, x):
    grid = 1.1 * functions.tanh(functions.stack([x[:, 0], -x[:, -1]], -1))
    y = functions.grid_sample(x, grid, align_corners=False)
    with scope(precision="fp32"):
        return functions.conv2d(functions.erf(y), WEIGHT, WEIGHT[0, :, 0, 0]) + y


def problem():
    x = torch.randn(SHAPE).half().float()
    return network(lambda x: read_twice(ops, x), (2, 4, "h", "w")), x, read_twice(PyTorch(), x)


@SHAPES
def test_a_sample_that_is_read_twice_builds(shape):
    net, x, wanted = problem()
    assert_close(as_built(net, shape).evaluate(x), wanted)
    assert len(net.build_engine(shape, verify=False).outputs) == 1


@pytest.mark.gpu
@SHAPES
def test_on_the_gpu(shape):
    net, x, wanted = problem()
    assert_close(run_poisoned(net.build_engine(shape, verify=False), x), wanted, 2e-2)


def test_a_map_that_another_layer_reads_in_fp32():
    def deformed(x):
        offsets = ops.conv2d(x, torch.randn(18, x.shape[1], 1, 1))
        return ops.deform_conv2d(x, offsets, torch.randn(8, x.shape[1], 3, 3), padding=1)

    def branches(x):
        x = ops.relu(x)
        with scope(precision="fp32"):
            beside = ops.exp(x)
        return beside, deformed(deformed(x))

    net, x = network(branches, (3, 2, 23, 48)), torch.randn(3, 2, 23, 48)
    assert_close(as_built(net).evaluate(x), net.evaluate(x), 1e-4)
    assert net.build_engine(verify=False).plan
