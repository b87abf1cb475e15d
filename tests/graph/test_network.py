"""Writing a network, and what is said when that goes wrong."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.checks import assert_close, expected, network
from tests.support.randomise import randomise
from trtdsl import Network, TrtDslError, layers, load_weights, models, ops, scope
from weights.classic_unet import ClassicUNet


def test_a_mismatch_shows_the_line_both_shapes_and_the_key():
    w = load_weights({"enc.conv.weight": np.ones((8, 4, 3, 3))})
    x = Network().input("image", ("n", 3, "h", "w"))
    with pytest.raises(TrtDslError) as caught:
        layers.conv(x, w / "enc.conv")
    for part in ('layers.conv(x, w / "enc.conv")', "(n, 3, h, w)", "(8, 4, 3, 3)", "conv.weight"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.cat([x, ops.max_pool2d(x, 2)], 1), "must agree"),
        (lambda x: x + x[:, :2], "don't broadcast"),
        (lambda x: ops.relu(np.ones(3)), "Expected a Tensor"),
        (lambda x: ops.interpolate(x, scale_factor=2, mode="linear"), "3 dimensions"),
        (lambda x: ops.interpolate(x, scale_factor=2, align_corners=True), "no align_corners"),
        (lambda x: ops.interpolate(x), "size or scale_factor"),
        (lambda x: ops.pad(x, (1, 1), "mirror"), "'reflect'"),
        (lambda x: x[x > 0], "ops.where"),
        (lambda x: x.softmax(4), "dim must be"),
        (lambda x: layers.conv(x, {"weight": 1}), "view of Weights"),
    ],
)
def test_bad_arguments_are_refused_at_the_users_line(function, message):
    with pytest.raises(TrtDslError, match=f"(?s){message}.*test_network.py"):
        network(function, ("n", 3, "h", "w"))


def test_an_input_can_take_the_shape_of_another():
    net = Network()
    x = net.input("x", ("n", 3, "2*h"))
    net.output("y", x * net.input("mask", x.shape))
    image, mask = np.random.default_rng(0).random((2, 5, 3, 4), np.float32)
    np.testing.assert_allclose(net.evaluate(image, mask), image * mask, 1e-6)
    with pytest.raises(TrtDslError, match="numbers and names"):
        net.input("crop", x[..., 1:].shape)


def test_a_tensor_of_another_network_is_refused():
    other = Network().input("other", (2,))
    with pytest.raises(TrtDslError, match="another Network"):
        network(lambda x: x + other, (2,)).evaluate(np.ones(2))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.ones((1, 2))], "dimension 1 3"),
        ([np.ones(3)], "2 dimensions"),
        ([np.ones((1, 3), np.uint8)], "scaled as it was in training"),
        ([], "Give each input once"),
    ],
)
def test_bad_data_is_refused(inputs, message):
    with pytest.raises(TrtDslError, match=message):
        network(ops.relu, ("n", 3)).evaluate(*inputs)


@pytest.mark.parametrize(
    ("module", "function"),
    [
        *(
            (
                nn.Conv2d(4, 6, 3, 2, (1, 2), groups=2, padding_mode=mode),
                lambda x, w, mode=mode: layers.conv(x, w, 2, (1, 2), groups=2, padding_mode=mode),
            )
            for mode in ("zeros", "reflect", "replicate", "circular")
        ),
        (
            nn.Conv2d(4, 6, 2, padding="same", padding_mode="reflect"),
            lambda x, w: layers.conv(x, w, padding="same", padding_mode="reflect"),
        ),
        (nn.ConvTranspose2d(4, 2, 3, 2), lambda x, w: layers.conv_transpose(x, w, 2)),
        (nn.BatchNorm2d(4, eps=0.3), layers.batch_norm),
        (nn.InstanceNorm2d(4, eps=0.3), layers.instance_norm),
        (nn.InstanceNorm2d(4, affine=True, track_running_stats=True), layers.instance_norm),
        (nn.GroupNorm(2, 4), lambda x, w: layers.group_norm(x, w, 2)),
        (nn.LayerNorm(6), layers.layer_norm),
        (nn.Linear(6, 3), layers.linear),
        (nn.PReLU(4), layers.prelu),
    ],
)
def test_layers(module, function):
    x = torch.randn(2, 4, 7, 6)
    w = load_weights(randomise(module, x))
    assert_close(network(lambda x: function(x, w), x.shape).evaluate(x), expected(module, x))


def test_scopes_name_layers():
    def named(x):
        with scope("head"), scope("gate"):
            return ops.relu(ops.relu(x))

    assert [layer.name for layer in network(named, (2,)).layers] == [
        "head.gate.relu",
        "head.gate.relu#2",
    ]


def test_the_summary_counts_as_pytorch_does(capsys):
    from torch.utils.flop_counter import FlopCounterMode

    model = ClassicUNet(width=8, depth=2, bilinear=False)
    with FlopCounterMode(display=False) as counter:
        expected(model, torch.rand(1, 3, 64, 64))
    models.unet(model).summary((1, 3, 64, 64))
    printed = capsys.readouterr().out
    assert f"{sum(p.numel() for p in model.parameters()):,} parameters" in printed
    assert f"{counter.get_total_flops() / 1e6:.2f} MFLOPs" in printed
    assert "(1, 32, 16, 16)" in printed
