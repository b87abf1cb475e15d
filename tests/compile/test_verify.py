"""The check of each new engine against the reference."""

import numpy as np
import pytest
import torch

from tests.support.checks import network
from trtdsl import Range, TrtDslError, TrtDslWarning, from_torch, ops

pytestmark = pytest.mark.gpu


def negated(trt, network, x):
    return network.add_unary(x, trt.UnaryOperation.NEG)


def test_a_wrong_engine_is_refused_unless_verify_is_off():
    net = network(lambda x: ops.raw(negated, x, reference=torch.abs), (2, 8))
    with pytest.raises(TrtDslError, match=r"'out0' differs.*verify=False"):
        net.build_engine()
    assert (net.build_engine(verify=False)(np.ones((2, 8))) == -1).all()


@pytest.mark.filterwarnings("ignore:.*Rounding explains it")
@pytest.mark.filterwarnings("error:.*fails on the usual form")
def test_a_right_engine_is_not_taken_for_a_wrong_one():
    network(lambda x: ops.argmax(x, 2), (4, 64, 4096)).build_engine()
    network(lambda x: ops.gelu(x * 0.5 - 4), (4, 256)).build_engine()
    net = network(lambda x: ops.silu(x * 3 + 1), (4, 256), dtypes=["float16"])
    net.build_engine(precision="fp32", tf32=False)


def test_an_overflow_that_the_user_chose_names_its_layer():
    up, down = np.full((8, 8, 1, 1), 40_000.0), np.full((8, 8, 1, 1), 1e-4)
    net = network(lambda x: ops.conv2d(ops.conv2d(x, up), down), (1, 8, 16, 16))
    with pytest.raises(TrtDslError, match="'conv2d' overflows fp16"):
        net.with_precision("conv2d*", "fp16").build_engine()


def wrong(x):
    return ops.raw(negated, x, reference=torch.abs)


def wrong_above(x, limit):
    """The identity by its reference. The engine clamps."""

    def clamped(trt, network, x):
        layer = network.add_activation(x, trt.ActivationType.CLIP)
        layer.alpha, layer.beta = -1e4, limit
        return layer

    return ops.raw(clamped, x, reference=lambda x: x)


def detector(x, threshold, spoil=lambda kept: kept):
    """Boxes of all sizes, and scores that pass a high threshold only on a pattern."""
    weights = np.random.default_rng(0).standard_normal((5, 3, 8, 8)) / 8
    rows = ops.conv2d(x, weights, stride=4).flatten(2).transpose(1, 2)
    centres, sizes = rows[..., :2] * 20, ops.sigmoid(rows[..., 2:4]) * 30
    boxes = ops.cat([centres - sizes, centres + sizes], 2)
    kept = ops.nms(boxes, rows[..., 4], 0.5, score_threshold=threshold, max_count=50)
    return tuple(spoil(kept).outputs(boxes=boxes, scores=rows[..., 4]).values())


def too_few(kept):
    counts = wrong_above(kept.counts.to("float32"), 3)
    return kept._replace(counts=counts.to("int32"))


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("threshold", [0, 5])
def test_what_follows_nms_is_checked_even_if_noise_gives_no_box(threshold, precision):
    shape = (2, 3, 128, 128)
    network(lambda x: detector(x, threshold), shape).build_engine(precision=precision)
    with pytest.raises(TrtDslError, match="however ties are broken"):
        network(lambda x: detector(x, threshold, too_few), shape).build_engine(precision=precision)


def test_ties_may_be_broken_in_any_way_but_the_values_must_be_right():
    def ranked(x, then):
        values, indices = ops.topk(ops.floor(x * 3), 20)
        return then(values), indices, ops.gather(x, 1, indices)

    network(lambda x: ranked(x, ops.abs), (4, 200)).build_engine()
    with pytest.raises(TrtDslError, match=r"'out0' differs"):
        network(lambda x: ranked(x, wrong), (4, 200)).build_engine()


def test_a_mask_that_is_empty_on_noise_is_checked_where_it_is_not():
    def mask(x, then):
        return then(ops.conv2d(x, np.full((1, 3, 5, 5), 0.1))) > 6

    network(lambda x: mask(x, lambda y: y), (1, 3, 256, 256)).build_engine()
    with pytest.raises(TrtDslError, match=r"'out0' differs"):
        network(lambda x: mask(x, lambda y: wrong_above(y, 5)), (1, 3, 256, 256)).build_engine()


def test_an_example_finds_what_noise_cannot():
    net = network(lambda x: wrong_above(x, 2), ("n", 8))
    net.build_engine()
    with pytest.raises(TrtDslError, match=r"On your example of \(3, 8\)"):
        net.build_engine(example=np.full((3, 8), 5.0))


def test_the_example_of_from_torch_keeps_its_layers_from_overflowing():
    class Energy(torch.nn.Module):
        def forward(self, x):
            return (x * x * 4).sqrt()

    x = torch.rand(1, 3, 16, 16) * 255
    with pytest.warns(TrtDslWarning, match="run in FP32"):
        engine = from_torch(Energy(), x).build_engine()
    np.testing.assert_allclose(engine(x.numpy()), 2 * x, rtol=2e-3, atol=1e-3)


def test_a_fault_at_the_end_of_the_range_alone_is_found():
    net = network(lambda x: wrong_above(x + ops.constant(x.shape[1]), 200), (1, "w"))
    with pytest.raises(TrtDslError, match=r"of \(1, 300\)"):
        net.build_engine(Range((1, 1), (1, 8), (1, 300)))


def test_outputs_with_no_reference_are_named_and_the_others_checked():
    with pytest.warns(TrtDslWarning, match="'out1' are not checked, as 'raw' has no reference"):
        network(lambda x: (x + 1, ops.raw(negated, x)), (2, 8)).build_engine()
    with pytest.warns(TrtDslWarning), pytest.raises(TrtDslError, match="'out0' differs"):
        network(lambda x: (wrong(x), ops.raw(negated, x)), (2, 8)).build_engine()


def test_an_output_that_no_input_wakes_is_named():
    with pytest.warns(TrtDslWarning, match="'out0' has more than one value.*example="):
        network(lambda x: ops.tanh(x) > 2, (2, 8)).build_engine()
