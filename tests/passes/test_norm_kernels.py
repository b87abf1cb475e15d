"""Large norms as kernels between plans, against PyTorch."""

import importlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.checks import assert_close, network, run_poisoned
from tests.support.emulator import emulating
from trtdsl import TrtDslWarning, load_engine, ops
from trtdsl.engine import executor_of
from trtdsl.network import graph_of, network_of
from trtdsl.passes import add_kernels
from trtdsl.passes.speed import STAGING
from trtdsl.passes.target import Target

ENDS = {
    "alone": lambda f, y, x: y,
    "relu": lambda f, y, x: f.relu(y),
    "prelu": lambda f, y, x: f.prelu(y, torch.linspace(-1, 1, y.shape[1])),
    "residual": lambda f, y, x: f.leaky_relu(y + x, 0.01),
    "silu": lambda f, y, x: f.silu(y),
}


def staged(function, shape):
    """The network with its kernels, however small it is, and the rewrites that changed it."""
    module = importlib.import_module("trtdsl.passes.speed.norm_kernels")
    with mock.patch.object(module, "LEAST_PIXELS", 1):
        graph, fired = add_kernels(graph_of(network(function, shape)), Target(speedups=STAGING))
    return network_of(graph, {}), fired


def normed(f, x, groups, end, affine):
    x = x * 1.0
    y = f.group_norm(x, groups, *affine) if groups else f.instance_norm(x, None, None, *affine)
    return ENDS[end](f, y, x)


@given(
    st.lists(st.integers(2, 9), min_size=2, max_size=3),
    st.sampled_from([(3, 0), (8, 0), (20, 0), (12, 1), (24, 4), (320, 0)]),
    st.sampled_from(list(ENDS)),
    st.sampled_from([0, 500]),
)
def test_the_plain_forms(sizes, widths, end, mean):
    (channels, groups), affine = widths, torch.randn(2, widths[0])
    x = (torch.randn(2, channels, *sizes) + mean).half().float()
    net, fired = staged(lambda x: normed(ops, x, groups, end, affine), x.shape)
    assert bool(fired) == (x[0].numel() % 8 == 0 and not (groups and len(sizes) == 2))
    assert_close(net.evaluate(x), normed(F, x, groups, end, affine), 2e-3)


@pytest.mark.parametrize(
    ("shape", "groups", "end"),
    [
        ((2, 3, 6, 36, 40), 0, "prelu"),
        ((1, 24, 5, 13, 11), 4, "residual"),
        ((2, 32, 33, 21), 0, "relu"),
    ],
)
def test_the_kernels_where_the_mean_is_far_larger_than_the_spread(shape, groups, end):
    x, affine = (torch.randn(shape) + 500).half().float(), torch.randn(2, shape[1])
    net, fired = staged(lambda x: normed(ops, x, groups, end, affine), shape)
    with emulating():
        assert_close(net.evaluate(x), normed(F, x, groups, end, affine), 2e-3)
    assert fired == ["norm_kernels"]


@settings(max_examples=50)
@given(st.integers(2, 4), st.integers(2, 9), st.integers(1, 5), st.integers(0, 2), st.booleans())
def test_packed_rows(height, width, kernel, padding, is_volume):
    assume((made := width + 2 * padding - kernel + 1) > 0)
    x = torch.randn(1, 40, *[3] * is_volume, height, width)
    weight = torch.randn(32, 40, *[3] * is_volume, 1, kernel) / 10
    arguments = weight, torch.randn(32), 1, (*[1] * is_volume, 0, padding)

    def block(f, x):
        return f.instance_norm((f.conv3d if is_volume else f.conv2d)(x, *arguments))

    assume(height * made > 4)
    net, fired = staged(lambda x: block(ops, x), x.shape)
    assert ("packed_rows" in fired) == (kernel > 1 and made % 2 == 0)
    assert_close(net.evaluate(x), block(F, x), 5e-3)


def small_unet(spatial):
    kernels = [(32, 1), (32, 32), (24, 32), (24, 24), (3, 56)]
    weights = [torch.randn(*k, *[3] * spatial) / (k[1] * 3**spatial) ** 0.5 for k in kernels]

    def forward(f, x):
        def block(x, index, stride=1):
            conv = f.conv3d if spatial == 3 else f.conv2d
            return f.instance_norm(conv(x, weights[index], None, stride, 1))

        first = f.leaky_relu(block(x, 0), 0.01)
        skip = f.leaky_relu(block(first, 1) + first, 0.01)
        y = f.interpolate(block(f.relu(block(skip, 2, 2)), 3), scale_factor=2)
        return block((ops if f is ops else torch).cat([y, skip], 1), 4)

    return forward, torch.randn(2, 1, *[(128, 160), (16, 32, 40)][spatial - 2])


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("spatial", [2, 3])
def test_an_engine_has_them_by_default_and_its_plain_plan_does_not(spatial, on_gpu, tmp_path):
    forward, x = small_unet(spatial)
    engine = network(lambda x: forward(ops, x), x.shape).build_engine(verify=on_gpu)
    assert set(STAGING) <= set(engine.rewrites)
    engine.save(tmp_path / "a.trtdsl")
    with pytest.warns(TrtDslWarning, match="norm_kernels"):
        engine.save(tmp_path / "a.engine")
    for name, has_stages in (("a.trtdsl", True), ("a.engine", False)):
        loaded = load_engine(tmp_path / name)
        assert bool(executor_of(loaded).program.stages) == has_stages
        if on_gpu:
            assert_close(run_poisoned(loaded, x), forward(F, x), 1e-2)


def test_an_engine_in_fp32_is_one_plan():
    net = network(lambda x: ops.instance_norm(ops.relu(x)), (1, 8, 128, 128))
    engine = net.build_engine(None, "fp32", verify=False, rewrites=list(STAGING))
    assert executor_of(engine).program.stages is None


@pytest.mark.parametrize("kept", [None, "conv2d", "instance_norm", "add", "relu"])
def test_a_precision_that_the_user_set_is_kept(kept):
    def block(x):
        return ops.relu(ops.instance_norm(ops.conv2d(x, torch.randn(32, 32, 3, 3), padding=1)) + x)

    net = network(lambda x: block(x * 2), (1, 32, 128, 128))
    net = net.with_precision(kept, "fp32") if kept else net
    graph, fired = add_kernels(graph_of(net), Target(speedups=STAGING))
    left = {(n.kind, n.precision) for n in network_of(graph, {}).layers}
    assert (kept, "fp32") in left if kept else fired == list(STAGING)
