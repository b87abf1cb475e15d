"""Building with no GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorrt_rtx as trt

from tests.support.checks import as_built, network
from trtdsl import Range, TrtDslError, models, ops
from trtdsl.backend.log import errors_logged
from weights.classic_unet import ClassicUNet


@pytest.fixture(scope="module")
def net():
    return models.unet(ClassicUNet(width=8, depth=2))


def test_the_default_range(net):
    engine = net.build_engine(verify=False)
    assert engine.precision == "fp16"
    assert engine.inputs["image"].ranges == (
        Range((1, 3, 4, 4), (1, 3, 512, 512), (8, 3, 2048, 2048)),
    )


def test_a_static_shape_and_a_range(net):
    assert net.build_engine((2, 3, 9, 8)).outputs["logits"].shape == (2, 2, 9, 8)
    batches = Range((1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8))
    assert net.build_engine(batches).outputs["logits"].shape == (-1, 2, 8, 8)


def test_the_engine_says_whether_tf32_is_on(net):
    assert "TF32 on" in repr(net.build_engine((1, 3, 8, 8), "fp32"))
    assert "TF32 off" in repr(net.build_engine((1, 3, 8, 8), "fp32", tf32=False))


def test_the_precision_is_that_of_the_stored_weights():
    wide = network(lambda x: ops.conv2d(x, np.random.rand(256, 256, 3, 3)), (1, 256, 8, 8))
    fp32, fp16, bf16 = (len(wide.build_engine(None, p).plan) for p in ("fp32", "fp16", "bf16"))
    assert max(fp16, bf16) < 0.6 * fp32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"shape": Range((1, 3, 1, 1), (1, 3, 64, 64), (1, 3, 64, 64))},
            "(?s)range's min.*at least 4.*down1.maxpool_conv.0",
        ),
        ({"shape": (1, 1, 64, 64)}, "dimension 1 3"),
        ({"shape": (3, 64, 64)}, "4 dimensions"),
        ({"shape": (-1, 3, 64, 64)}, "trtdsl.Range"),
        ({"shape": {"images": (1, 3, 8, 8)}}, "only 'image'"),
        ({"precision": "half"}, "'fp16'"),
    ],
)
def test_bad_settings_are_refused(net, arguments, message):
    with pytest.raises(TrtDslError, match=message):
        net.build_engine(**arguments)


def test_a_range_must_be_in_order():
    with pytest.raises(TrtDslError, match="min <= opt <= max"):
        Range((2,), (1,), (3,))


def test_batch_norm_is_folded(net):
    assert net.find(kind="batch_norm")
    assert not as_built(net).find(kind="batch_norm")


def test_tensorrt_layers_carry_the_checkpoints_names(net):
    names = []

    def look(_, network, x):
        names.extend(layer.name for layer in map(network.get_layer, range(network.num_layers)))
        return network.add_identity(x)

    net.insert_after("outc.conv", lambda x: ops.raw(look, x)).build_engine(
        rewrites=False, verify=False
    )
    assert {"inc.double_conv.0", "up2.conv.double_conv.3", "outc.conv"} <= set(names)


def test_a_failed_build_quotes_tensorrt_and_shows_the_line():
    def unsupported(_, network, x):
        layer = network.add_deconvolution_nd(x, 2, (3, 3), trt.Weights(weight))
        layer.stride_nd = layer.dilation_nd = (2, 2)
        layer.num_groups = 3
        return layer

    weight = np.ones((2, 2, 3, 3), np.float32)
    net = network(lambda x: ops.raw(unsupported, x, shape=(1, 2, 11, 11)), (1, 2, 4, 4))
    with pytest.raises(TrtDslError, match=r"(?s)TensorRT: .*test_building.py.*ops.raw"):
        net.build_engine(precision="fp32")


def test_a_thread_gets_no_error_of_anothers_failed_build():
    def failing(_, network, x):
        layer = network.add_deconvolution_nd(x, 2, (3, 3), trt.Weights(weight))
        layer.num_groups = 3
        return layer

    weight = np.ones((2, 2, 3, 3), np.float32)
    net = network(lambda x: ops.raw(failing, x, shape=(1, 2, 6, 6)), (1, 2, 4, 4))
    with errors_logged() as bystanders, ThreadPoolExecutor(1) as other:
        failure = other.submit(net.build_engine, precision="fp32").exception()
    assert "group" in str(failure)
    assert bystanders == []
