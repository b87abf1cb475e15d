"""Inputs that have tripped other converters, with PyTorch's results written out."""

import numpy as np
import pytest
import torch

from tests.support.checks import assert_close, network
from trtdsl import ops


def ramp(width, height=1):
    return np.tile(np.arange(width, dtype=np.float32), (1, 1, height, 1))


def widened(**arguments):
    return lambda x: ops.interpolate(x, **arguments)[0, 0, 0]


def reflected(x):
    return ops.pad(x, (0, 1, 0, 2), "reflect")[0, 0, ::4]


ONES = np.ones((1, 1, 50, 44), np.float32)
KNOWN = [
    (ramp(2), widened(scale_factor=2, mode="bilinear"), [0, 0.25, 0.75, 1]),
    (ramp(2), widened(scale_factor=2, mode="bilinear", align_corners=True), [0, 1 / 3, 2 / 3, 1]),
    (ramp(26), lambda x: widened(size=(1, 64))(x)[34:35], [13]),
    (ramp(26), lambda x: widened(size=(1, 64), mode="nearest-exact")(x)[34:35], [14]),
    (ramp(7), lambda x: widened(scale_factor=1.5, mode="bilinear")(x)[5::4], [3.1667, 5.8333]),
    (
        ramp(7),
        lambda x: widened(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True)(x)[5:6],
        [3.35],
    ),
    (ramp(10), widened(size=1, mode="bilinear"), [4.5]),
    (ramp(16), widened(size=(1, 4), mode="bilinear", antialias=True), [1.8929, 5.5, 9.5, 13.1071]),
    (ONES[..., :4, :4], lambda x: ops.avg_pool2d(x, 3, 1, 1)[0, 0, 0, :2], [4 / 9, 6 / 9]),
    (ramp(5), lambda x: ops.adaptive_avg_pool2d(x, (1, 3))[0, 0, 0], [0.5, 2, 3.5]),
    (ramp(9).reshape(1, 1, 3, 3), reflected, [[0, 1, 2, 1]] * 2),
]


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("x", "function", "expected"), KNOWN)
def test_values(x, function, expected, on_gpu):
    net = network(function, x.shape)
    run = net.build_engine(precision="fp32") if on_gpu else net.evaluate
    np.testing.assert_allclose(run(x), expected, atol=1e-4)


def test_shapes():
    pooled = network(lambda x: ops.avg_pool2d(x, 2, 2, 1, ceil_mode=True), (1, 1, 17, 17))
    assert pooled.build_engine().outputs["out0"].shape == (1, 1, 9, 9)
    spread = network(
        lambda x: ops.conv_transpose2d(x, ONES[..., :3, :3], None, 2, 1, 1), ONES.shape
    )
    assert spread.build_engine().outputs["out0"].shape == (1, 1, 100, 88)


@pytest.mark.gpu
def test_instance_norm_does_not_overflow_fp16():
    rng = np.random.default_rng(0)
    x, weight = rng.random((1, 32, 256, 256), np.float32) * 20, rng.normal(size=(32, 32, 3, 3))
    net = network(lambda x: ops.instance_norm(ops.conv2d(x, weight, padding=1)), x.shape)
    np.testing.assert_allclose(net.build_engine(verify=False)(x), net.evaluate(x), atol=2e-2)


def test_the_reference_averages_a_volume_of_float16_in_fp32():
    x = np.ones((1, 1, 52, 56, 12), np.float16)
    net = network(lambda x: ops.adaptive_avg_pool3d(x, 2), x.shape, dtypes=["float16"])
    np.testing.assert_array_equal(
        net.evaluate(x), np.ones((1, 1, 2, 2, 2), np.float16), strict=True
    )


def test_a_strided_bf16_convolution_of_one_column():
    """On a CPU with AMX, PyTorch's own BF16 kernel is known to be wrong for such a result."""
    x, weight = torch.randn(1, 3, 24, 2).bfloat16(), torch.randn(32, 3, 7, 7).bfloat16()
    net = network(lambda x: ops.conv2d(x.to("bfloat16"), weight, None, 2, 3).to("float32"), x.shape)
    wanted = torch.conv2d(x.double(), weight.double(), None, 2, 3)
    assert_close(net.evaluate(x.float()), wanted.float(), 4e-3)
