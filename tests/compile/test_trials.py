"""The sizes and inputs that engines are checked on."""

import numpy as np
import pytest
import torch

from tests.support.checks import network
from trtdsl import Range, TrtDslError, TrtDslWarning, from_torch, ops
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.samples import sizes_to_try
from trtdsl.compile.trials import Trials
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of

WEIGHTS = np.random.default_rng(0).standard_normal((3, 3, 5, 5)) / 5


def resolved(net, shape=None):
    return resolve(graph_of(net), shape, Options(precision="fp32", cache=False))


def shapes_tried(net, shape=None):
    graph, options = resolved(net, shape)
    tried = [specialise(graph, sizes) for sizes in sizes_to_try(graph, options.profiles[0])]
    return [each.inputs["x"].shape for each in tried]


def first_trials(net, shape=None):
    graph, options = resolved(net, shape)
    trials = Trials(graph, {}, options)
    sizes = sizes_to_try(graph, options.profiles[0])[:2]
    return [next(trials.on_noise(each), None) for each in sizes], trials.remarks


@pytest.mark.parametrize(("multiple", "second"), [(1, (2, 3, 72, 94)), (32, (2, 3, 96, 128))])
def test_the_second_size_is_small_whatever_the_multiple(multiple, second):
    net = network(ops.relu, ("n", 3, f"{multiple}*h", f"{multiple}*w"))
    assert shapes_tried(net) == [(1, 3, 512, 512), second, (1, 3, multiple, multiple)]


def test_a_small_network_is_tried_at_both_ends_of_its_range():
    shapes = shapes_tried(network(ops.relu, (1, "w")), Range((1, 2), (1, 8), (1, 300)))
    assert shapes == [(1, 8), (1, 51), (1, 300), (1, 2)]


@pytest.mark.parametrize(("function", "is_signed"), [(ops.relu, True), (ops.sqrt, False)])
def test_noise_has_both_signs_where_the_network_takes_them(function, is_signed):
    (trial,), _ = first_trials(network(function, (4, 8)))
    assert (trial.inputs["x"] < 0).any() == is_signed
    assert np.isfinite(trial.expected["out0"]).all()


@pytest.mark.parametrize(
    "decide",
    [
        lambda y: y[:, :1] > 5,
        lambda y: ops.sigmoid(y[:, :1]) >= 0.995,
        lambda y: y[:, :1] < 5,
        lambda y: ops.argmax(y + np.reshape([7.0, 0, 0], (3, 1, 1)), 1),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_mask_that_noise_leaves_empty_is_woken_at_every_size(decide, dtype):
    def mask(x):
        return decide(ops.conv2d(x / 128 - 1 if dtype == "uint8" else x, WEIGHTS))

    net = network(mask, ("n", 3, "h", "w"), dtypes=[dtype])
    trials, remarks = first_trials(net)
    assert not remarks
    for trial in trials:
        assert np.abs(trial.inputs["x"]).max() <= (255 if dtype == "uint8" else 1)
        assert len(np.unique(net.evaluate(**trial.inputs))) > 1


def test_a_network_of_float16_is_woken():
    def mask(x):
        pooled = ops.max_pool2d(ops.conv2d(x, WEIGHTS), 2, return_indices=True)
        return ops.max_unpool2d(*pooled, 2) > 5

    (trial,), remarks = first_trials(network(mask, (1, 3, 32, 32), dtypes=["float16"]))
    assert not remarks
    assert trial.expected["out0"].any()


def test_a_threshold_for_data_of_0_to_255_is_reached():
    (trial,), remarks = first_trials(network(lambda x: x > 100, (4, 8)))
    assert not remarks
    assert 0 < trial.expected["out0"].sum() < 32


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: ops.tanh(x) > 2, "No input was found on which 'out0' has more than one value"),
        (lambda x: x // 0.5 > 1000, "No input was found on which 'out0' has more than one value"),
        (lambda x: ops.gather(x, 1, (x * 99).to("int64")), "its network fails on noise"),
    ],
)
def test_what_noise_cannot_show_is_said(function, said):
    _, (remark,) = first_trials(network(function, (4, 8)))
    assert said in remark


@pytest.mark.parametrize(
    ("example", "problem"),
    [
        (np.ones((9, 8)), r"shape, \(9, 8\), is not among the engine's"),
        (np.ones((1, 7)), "Make its dimension 1 8"),
        (np.ones((1, 8), np.uint8), "takes float32, not uint8"),
        ({"y": np.ones((1, 8))}, "The inputs are 'x'"),
    ],
)
def test_an_example_that_does_not_fit_is_refused(example, problem):
    with pytest.raises(TrtDslError, match=problem):
        network(ops.relu, ("n", 8)).build_engine(example=example)


class Energy(torch.nn.Module):
    def forward(self, x):
        return (x * x * 4).sqrt()


def test_layers_that_overflow_on_the_example_alone_run_in_fp32():
    x = torch.rand(1, 3, 16, 16) * 255
    for_shape_alone = from_torch(Energy(), torch.full_like(x, 255))
    for_shape_alone.build_engine(x.shape)
    with pytest.warns(TrtDslWarning, match="run in FP32"):
        for_shape_alone.build_engine(x.shape, example=x)
    with pytest.warns(TrtDslWarning, match="run in FP32"):
        from_torch(Energy(), x).build_engine(x.shape)
    from_torch(Energy(), x).build_engine((1, 3, 8, 8))
