"""Telling rounding from a fault. PyTorch, in the engine's precision, gives the results."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import network
from trtdsl import ops
from trtdsl.compile.difference import error_of, usual_tolerance
from trtdsl.compile.options import Options
from trtdsl.compile.rounding import Rounding, evaluate_rounded
from trtdsl.compile.trials import Trial
from trtdsl.network import graph_of

WEIGHTS = torch.randn(8, 8, 3, 3, generator=torch.Generator().manual_seed(0)) / 8


def is_explained(function, x, result, is_spare=False, **options):
    """The result must be too far off for the usual tolerance."""
    net, options = network(function, x.shape), Options(**options)
    wanted = net.evaluate(x.numpy())
    error = error_of(result.numpy().astype(wanted.dtype), wanted)
    assert error > usual_tolerance(graph_of(net), options)
    trial = Trial(graph_of(net), {"x": x.numpy()}, {"out0": wanted}, is_spare=is_spare)
    return Rounding(trial, options).explains("out0", error)


def test_ties_that_rounding_makes_in_the_input():
    x = torch.rand(4, 64, 4096)
    assert is_explained(lambda x: ops.argmax(x, 2), x, x.half().argmax(2))
    assert not is_explained(lambda x: ops.argmax(x, 2), x[..., :64], x[..., :32].argmax(2))


def test_a_threshold_that_fp32_crosses():
    x = torch.tensor([[0.3, 0.6, 0.9, 1.2 - 1e-7]])
    exact, options = (x / 0.3).floor(), {"precision": "fp32", "tf32": False}
    crossed = exact + torch.tensor([0, 0, 0, 1])
    assert is_explained(lambda x: ops.floor(x / 0.3), x, crossed, **options)
    assert not is_explained(lambda x: ops.floor(x / 0.3), x + 0.1, crossed + 1, **options)


def test_a_folded_layer_whose_fp16_result_is_just_the_threshold():
    def steps(x):
        y = ops.conv2d(x.to("float16"), np.full((1, 1, 1, 1), 3.0))
        return ops.floor(ops.batch_norm(y, [1.8752], [1.0], eps=0) * 8)

    x, eight = torch.full((1, 1, 2, 2), 1.0), torch.full((1, 1, 2, 2), 8.0)
    assert is_explained(steps, x, eight)
    assert not is_explained(steps, x + 0.02, eight)


def test_cancellation_within_an_operator():
    x = torch.rand(4, 256) - 4
    in_steps = x.half() * (torch.erf(x.half() / 2**0.5) + 1) * 0.5
    assert is_explained(ops.gelu, x, in_steps)
    assert not is_explained(ops.gelu, x + 4, F.silu(x + 4))


def test_the_residue_of_a_flat_map_can_have_any_size_but_must_be_finite():
    x, options = torch.full((1, 3, 7, 9), 1.5), {"precision": "fp32", "tf32": False}
    assert is_explained(ops.instance_norm, x, torch.full_like(x, 4e-5), **options)
    assert not is_explained(ops.instance_norm, x, x * torch.nan, **options)


def test_a_long_sum_in_fp16_that_a_norm_magnifies():
    weights, x = torch.rand(3, 1, 21, 21) / 200, torch.rand(1, 1, 40, 40) + 1

    def normed(x):
        return ops.instance_norm(ops.conv2d(x, weights))

    total = torch.zeros(())
    for tap, pixels in zip(weights.flatten(1).T, F.unfold(x, 21)[0], strict=True):
        total = (total + tap.half().float()[:, None] * pixels.half()).half()
    result = F.instance_norm(total.float().reshape(1, 3, 20, 20))
    assert is_explained(normed, x, result, rewrites=())
    assert not is_explained(normed, x, result.flip(2), rewrites=())


def test_a_lone_element_has_no_residue():
    net = network(lambda x: ops.group_norm(x, 8), (2, 8, 1))
    assert not net.evaluate(torch.randn(2, 8, 1).numpy()).any()


def test_a_threshold_on_a_saturated_function():
    x = torch.linspace(-255, 255, 64)[None]
    result = F.relu(x) + torch.log(1 + torch.exp(-x.abs())) > 0
    assert is_explained(lambda x: ops.softplus(x) > 0, x, result, is_spare=True, precision="fp32")
    assert not is_explained(lambda x: ops.softplus(x) > 0, x, result, precision="fp32")


def test_a_resize_that_takes_other_pixels_is_not_explained():
    def shrunk(x):
        return ops.interpolate(x, (6, 10)) + x.mean()

    x = torch.randn(1, 2, 20, 14)
    result = F.interpolate(x, (6, 10)) + x.mean()
    result[..., 3, :] = F.interpolate(x[..., 9:10, :], (1, 10))[..., 0, :] + x.mean()
    assert not is_explained(shrunk, x, result)


def test_peaks_that_an_engine_loses_are_not_explained():
    def peaks(x):
        heat = ops.sigmoid(ops.conv2d(x, WEIGHTS))
        return heat * ops.eq(ops.max_pool2d(heat, 3, 1, 1), heat)

    x = torch.randn(1, 8, 34, 34)
    assert not is_explained(peaks, x, torch.zeros(1, 8, 32, 32))


@pytest.mark.parametrize("spoil", [lambda y: y * 1.03, lambda y: y.roll(1, 3), lambda y: y * 0])
def test_a_fault_in_a_deep_network_is_not_explained(spoil):
    def deep(x, f=ops):
        for _ in range(12):
            x = f.relu(f.instance_norm(f.conv2d(x, WEIGHTS, padding=1))) + x
        return x

    x = torch.randn(1, 8, 32, 32)
    assert not is_explained(deep, x, spoil(deep(x, F)))


def test_an_input_overflows_in_the_layer_that_reads_it():
    net = network(lambda x: ops.tanh(ops.relu(x)), (1, 4))
    large = {"x": np.full((1, 4), 1e5, np.float32)}
    assert evaluate_rounded(graph_of(net), large, "fp16")[1][0].name == "relu"
    assert not evaluate_rounded(graph_of(net.with_precision("*", "fp32")), large, "fp16")[1]


@pytest.mark.parametrize(("inner", "tolerance"), [("float32", 1e-4), ("float16", 2e-2)])
def test_the_tolerance_goes_by_the_types_that_layers_compute_in(inner, tolerance):
    net = network(lambda x: ops.sigmoid(x.to(inner)), (2, 8), dtypes=["float16"])
    assert usual_tolerance(graph_of(net), Options(precision="fp32", tf32=False)) == tolerance
