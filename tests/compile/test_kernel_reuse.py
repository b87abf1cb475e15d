"""Kernels that TensorRT-RTX compiles for one shape must not spoil other layers or later shapes."""

import pytest
import torch

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops
from trtdsl.program.description import read_description


def conv(x, kernel=3, stride=1, groups=1, outputs=None):
    inputs = x.shape[1] // groups
    weight = torch.randn(outputs or x.shape[1], inputs, kernel, kernel) / kernel / inputs**0.5
    return ops.conv2d(x, weight, torch.randn(len(weight)), stride, kernel // 2, 1, groups)


def quartered(x):
    return conv(conv(x, stride=2), stride=2)


def pooled(x):
    return x.mean((2, 3), True)


def linear(x):
    width = x.shape[-1]
    return ops.linear(x, torch.randn(width, width) / width**0.5, torch.randn(width))


def mixed_pixels(x):
    rows = x.flatten(2).transpose(1, 2)
    return linear(rows) + rows


def sides(least, most, multiple=1):
    return Range((1, 8, least, least), (1, 8, most, most), (2, 8, most, most), multiple)


@pytest.mark.parametrize(
    ("function", "shape", "wanted"),
    [
        (conv, None, 2),
        (mixed_pixels, None, 2),
        (quartered, None, 5),
        (quartered, sides(4, 64, multiple=4), 5),
        (quartered, sides(5, 64), 1),
        (quartered, sides(1, 4), None),
        (quartered, (1, 8, 4, 4), 1),
        (quartered, Range((1, 8, 4, 4), (1, 8, 4, 4), (2, 8, 4, 4)), None),
        (lambda x: conv(pooled(x), 1), None, 1),
        (lambda x: conv(pooled(x), 3), None, None),
        (lambda x: conv(x, groups=8), None, None),
        (lambda x: conv(x) + conv(x, 5), None, 2),
        (lambda x: conv(x[:, :1]) + conv(x[:, :1], 5), None, None),
        (lambda x: conv(x[:, :1]) + conv(x[:, 1:2], outputs=16), None, None),
        (lambda x: conv(x[:, :1]) + conv(x[:, 1:2]), None, 2),
        (lambda x: conv(conv(x[:, :1], 1, 2)), None, None),
        (lambda x: conv(x, groups=8), (1, 8, 9, 9), 1),
    ],
)
def test_a_plan_says_from_what_size_it_is_safe(function, shape, wanted):
    plan = network(function, ("n", 8, "h", "w")).build_engine(shape, verify=False).plan
    assert read_description(plan).specialised_from == wanted


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "precision", "merged"),
    [
        (96, 96, 96, "fp32", 3),
        (96, 96, 96, "fp16", 96),
        (128, 128, 32, "fp16", 4),
        (60, 120, 20, "fp16", 4),
        (37, 37, 37, "fp32", 37),
        (128, 128, 2, "fp32", 2),
    ],
)
def test_small_groups_are_merged_where_sizes_vary(inputs, outputs, groups, precision, merged):
    net = network(lambda x: conv(x, 3, 2, groups, outputs), ("n", inputs, "h", "w"))
    x = torch.randn(2, inputs, 7, 6)
    for shape, wanted in [(None, merged), (x.shape, groups)]:
        built = as_built(net, shape, precision=precision)
        assert built.find(kind="conv2d")[0].arguments["groups"] == wanted
        assert_close(built.evaluate(x), net.evaluate(x))


SIZES = [(1, 1, 1), (2, 1, 1), (1, 4, 3), (1, 8, 12), (1, 28, 28), (3, 9, 5), (2, 64, 64)]
TRAPS = {
    "two filter sizes, depthwise": lambda x: [conv(x, 3, groups=256), conv(x, 5, groups=256)],
    "two filter sizes": lambda x: [conv(x, 3, groups=64), conv(x, 5, groups=64)],
    "two widths": lambda x: [conv(x, groups=32), conv(x[:, :128], groups=32)],
    "one grouped layer": lambda x: conv(x, groups=32),
    "one pixel": quartered,
    "one pixel of a sum": lambda x: ops.relu(conv(x) + x),
    "a gate": lambda x: conv(x * ops.sigmoid(conv(ops.relu(conv(pooled(x), 1)), 1))),
    "a classifier": lambda x: linear(x.mean((2, 3))),
    "one row of a product": mixed_pixels,
}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", TRAPS)
def test_one_shape_after_another(name, precision):
    net = network(TRAPS[name], ("n", 256, "h", "w"))
    shape = Range((1, 256, 1, 1), (1, 256, 32, 32), (3, 256, 64, 64))
    engine = net.build_engine(shape, precision, verify=False)
    for n, h, w in SIZES:
        x = torch.randn(n, 256, h, w)
        assert_close(run_poisoned(engine, x), net.evaluate(x), 1e-2)


@pytest.mark.parametrize(
    ("channels", "precision", "wanted"), [(1, "fp32", None), (2, "fp32", None), (2, "fp16", 2)]
)
def test_fp32_convolutions_of_unaligned_channels_get_general_kernels(channels, precision, wanted):
    net = network(conv, ("n", channels, "h", "w"))
    plan = net.build_engine(precision=precision, verify=False).plan
    assert read_description(plan).specialised_from == wanted
