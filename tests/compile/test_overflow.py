"""Layers whose values leave FP16's range run in FP32, and the user is told which."""

import pickle
import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import assert_close, network
from trtdsl import Range, TrtDslError, TrtDslWarning, load_engine, load_network, models, ops
from trtdsl.compile import overflow
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.plan import lower
from trtdsl.network import graph_of
from weights.classic_unet import ClassicUNet

FIRST, LAST = (torch.randn(8, 8, 3, 3, generator=torch.manual_seed(n)) / 8 for n in (0, 1))
ANY = "n", 8, "h", "w"


def normed(x, f=ops, scale=1000):
    x = f.conv2d(x, FIRST, padding=1) * scale
    x = x - x.mean(1, keepdim=True)
    return f.conv2d(x / (x**2).mean(1, keepdim=True) ** 0.5, LAST, padding=1)


def in_fp32(net, shape=None):
    with pytest.warns(TrtDslWarning, match="run in FP32") as caught:
        resolve(graph_of(net), shape, Options())
    return re.findall("'([^']+)'", str(caught[0].message).partition(":")[2])


@pytest.mark.parametrize("shape", [None, (2, 8, 20, 30)])
def test_only_the_layers_that_overflow_reach_tensorrt_in_fp32(shape):
    with pytest.warns(TrtDslWarning, match=r"FP16: 'pow', 'pow#2'\."):
        lowered = lower(*resolve(graph_of(network(normed, ANY)), shape, Options()), {})
    layers = [lowered.lowering.net.get_layer(n) for n in range(lowered.lowering.net.num_layers)]
    types = {layer.name: layer.get_output(0).dtype.name for layer in layers}
    assert [types[name] for name in ("conv2d", "conv2d#2")] == ["HALF", "HALF"]
    assert types["pow#2"] == "FLOAT"


@pytest.mark.parametrize("scale", [1000, 1e-4])
def test_fp16_then_gives_pytorchs_results(scale):
    """Here each layer is rounded by PyTorch, as no engine runs."""
    net, x = network(lambda x: normed(x, scale=scale), ANY), torch.rand(1, 8, 24, 24)
    kept = in_fp32(net)

    def rounded(kept):
        def watch(node, y):
            return y if node.name in kept or node.op.needs_fp32 else y.half().float()

        return overflow.evaluate(graph_of(net), {"x": x}, watch)["out0"]

    assert_close(rounded(kept), normed(x, F, scale), 1e-2)
    assert not torch.allclose(rounded([]), normed(x, F, scale), atol=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [1000, 1e-4])
def test_on_the_gpu(scale):
    with pytest.warns(TrtDslWarning, match="run in FP32"):
        engine = network(lambda x: normed(x, scale=scale), ANY).build_engine()
    x = torch.rand(2, 8, 33, 20)
    assert_close(engine(x), normed(x, F, scale), 1e-2)
    engine.specialize(x.shape)
    assert_close(engine(x), normed(x, F, scale), 1e-2)


def test_a_sum_that_overflows_only_at_large_sizes():
    net = network(lambda x: x / x.sum((2, 3), keepdim=True) * 1000, ("n", 1, "h", "w"))
    assert "div" in in_fp32(net)
    small = Range((1, 1, 8, 8), (1, 1, 64, 64), (1, 1, 128, 128))
    assert resolve(graph_of(net), small, Options())[1].in_fp32 == ()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: normed(x, scale=1),
        lambda x: x + ops.conv2d(x, FIRST * 1e-6, padding=1),
        lambda x: ops.batch_norm(ops.conv2d(x, FIRST * 1e6), np.zeros(8), np.full(8, 1e12)),
        lambda x: ops.softmax(ops.where(x > 0.5, x, -np.inf), 3),
    ],
    ids=["ordinary", "tiny and harmless", "folded away", "masked"],
)
def test_values_that_fit_change_nothing(function):
    assert resolve(graph_of(network(function, ANY)), None, Options())[1].in_fp32 == ()


def test_the_users_own_choice_stands():
    net = network(normed, ANY)
    assert in_fp32(net.with_precision("pow", "fp16")) == ["pow#2"]
    assert resolve(graph_of(net), None, Options(precision="bf16"))[1].in_fp32 == ()


def test_weights_that_overflow_need_no_pytorch(monkeypatch):
    model = ClassicUNet(width=4, depth=1)
    torch.nn.init.constant_(model.outc.conv.weight, 1e6)
    net = models.unet(model.state_dict())
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.warns(TrtDslWarning, match=r"FP16: 'outc.conv'\."):
        net.build_engine((1, 3, 16, 16))
    with pytest.raises(TrtDslError, match=r"'outc.conv.*overflow FP16"):
        net.with_precision("outc.conv", "fp16").build_engine((1, 3, 16, 16))


def test_what_comes_before_a_layer_with_no_reference_is_checked():
    def copied(_, net, x):
        return net.add_identity(x)

    assert "pow" in in_fp32(network(lambda x: ops.raw(copied, normed(x)), ANY))


def test_a_reference_that_fails_on_noise_is_reported():
    def fussy(x):
        raise ValueError("only even numbers")

    net = network(lambda x: ops.raw(lambda _, n, x: n.add_identity(x), x, reference=fussy), (4,))
    with pytest.warns(TrtDslWarning, match="isn't checked for FP16 overflow.*only even numbers"):
        resolve(graph_of(net), None, Options())


def test_it_is_found_once_and_stays_with_the_engine(tmp_path, monkeypatch):
    net = network(normed, ANY)
    found = in_fp32(net)
    monkeypatch.setattr(overflow, "evaluate", None)
    with pytest.warns(TrtDslWarning, match="run in FP32"):
        engine = net.build_engine(verify=False)
    pickle.loads(pickle.dumps(engine)).save(tmp_path / "a.trtdsl")
    load_engine(tmp_path / "a.trtdsl").specialize((1, 8, 8, 8), wait=False)
    layers = graph_of(load_network(tmp_path / "a.trtdsl")).layers
    assert [node.name for node in layers if node.precision == "fp32"] == found
