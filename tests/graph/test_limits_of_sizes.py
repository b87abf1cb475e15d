"""The sizes that a network takes: `evaluate` and a build agree on them, however large."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network
from trtdsl import Range, TrtDslError, ops


def with_skip(x):
    return x + ops.interpolate(ops.max_pool2d(x, 3, 2, 1), scale_factor=2)


@pytest.mark.parametrize(
    ("function", "size", "words"),
    [
        (with_skip, 1, "multiple of 2"),
        (with_skip, 5, "multiple of 2"),
        (lambda x: ops.avg_pool2d(x, 4), 3, "h to be at least 4"),
        (lambda x: x[:, :, [5]], 5, "h to be at least 6"),
        (lambda x: ops.index_select(x, 2, [-6]), 5, "h to be at least 6"),
        (lambda x: ops.gather(x, 2, [[[[7]]]]), 5, "h to be at least 8"),
    ],
)
def test_evaluate_refuses_a_size_in_the_words_of_a_build(function, size, words):
    net, x = network(function, (1, 1, "h", 8)), np.ones((1, 1, size, 8), np.float32)
    with pytest.raises(TrtDslError, match=words) as of_build:
        net.build_engine(x.shape)
    with pytest.raises(TrtDslError) as of_evaluate:
        net.evaluate(x)
    assert str(of_evaluate.value) == str(of_build.value)


@pytest.mark.parametrize(
    ("function", "layer"), [(ops.add, "add"), (lambda x, y: y[: x.shape[0]], "slice")]
)
def test_evaluate_refuses_what_only_fixed_sizes_would_allow(function, layer):
    net = network(function, ("a",), ("b",))
    assert net.evaluate(np.ones(3), np.ones(3)).shape == (3,)
    with pytest.raises(TrtDslError, match=f"a=3, b=1.\nThe size doesn't suit the layer '{layer}'"):
        net.evaluate(np.ones(3), np.ones(1))


def test_a_3d_average_needs_an_input_as_large_as_its_kernel():
    def pooled(x):
        return ops.avg_pool3d(x, 5, padding=1)

    with pytest.raises(TrtDslError, match="a kernel of 5 needs as large an input"):
        network(pooled, (1, 1, 4, 8, 8))
    net, x = network(pooled, (1, 1, "d", 8, 8)), torch.randn(1, 1, 5, 8, 8)
    assert_close(net.evaluate(x), F.avg_pool3d(x, 5, padding=1))
    with pytest.raises(TrtDslError, match="d to be at least 5"):
        net.evaluate(x[:, :, :4])


@pytest.mark.parametrize("arguments", [(5, 1, 2), (4, 2, 1, 1, True), (3, 1, 1, 2)])
def test_the_indices_of_a_large_window_take_few_layers(arguments):
    x = torch.randn(1, 1, 16, 7, 4).round().log().nan_to_num(-torch.inf, neginf=-torch.inf)
    built = as_built(network(lambda x: ops.max_pool3d(x, *arguments, return_indices=True), x.shape))
    assert len(built.layers) < 100
    assert_close(built.evaluate(x), F.max_pool3d(x, *arguments, return_indices=True), 0)


@pytest.mark.parametrize(
    ("function", "least"),
    [
        (lambda x: x[:, 16_383:], 16_384),
        (lambda x: x[:, 20_000:], 20_001),
        (lambda x: x[:, 50_000_000:], 50_000_001),
        (lambda x: x + np.ones(44_100), 44_100),
        (lambda x: x.reshape(-1, 48_000), 48_000),
    ],
)
def test_a_named_size_that_must_be_large(function, least):
    net = network(function, (1, "t"))
    assert net.build_engine(verify=False).inputs["x"].ranges[0].min == (1, least)
    with pytest.raises(TrtDslError, match=str(least)):
        net.build_engine((1, least - 1))


def test_a_large_least_size_is_no_multiple():
    net = network(lambda x: x[:, 16_383:], (1, "t"))
    assert net.build_engine((1, 16_385), verify=False).outputs["out0"].shape == (1, 2)


@pytest.mark.parametrize("most", [(1, 2**40), (1, 2**31), (2**20, 2**20)])
def test_a_range_that_no_engine_can_take(most):
    with pytest.raises(TrtDslError, match="sizes up to 2,147,483,647"):
        network(ops.relu, ("n", "t")).build_engine(Range((1, 1), (1, 8), most))
    with pytest.raises(TrtDslError, match="sizes up to 2,147,483,647"):
        network(ops.relu, most).build_engine()


def test_a_group_of_one_element_builds():
    net = network(lambda x: ops.group_norm(x, 1, bias=[3.0]), (1, 1, 1))
    assert as_built(net).evaluate(np.ones((1, 1, 1))).item() == pytest.approx(3, 1e-4)
    assert net.build_engine(verify=False).outputs["out0"].shape == (1, 1, 1)


def test_circular_padding_wraps_only_what_cropping_leaves():
    net = network(lambda x: ops.pad(x, (2, -1), "circular"), (1, 1, "w"))
    assert net.evaluate(np.arange(3.0)[None, None]).tolist() == [[[0, 1, 0, 1]]]
    with pytest.raises(TrtDslError, match="w to be at least 3"):
        net.evaluate(np.ones((1, 1, 2)))
