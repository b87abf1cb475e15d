"""INT8 as `evaluate` simulates it. The engines are in tests/classic."""

import shutil

import numpy as np
import pytest
import torch

import trtdsl
from tests.support.checks import ROOT, assert_close, error, network
from tests.support.families import bus_photo
from trtdsl import TrtDslError, TrtDslWarning, models, ops, quantize, rank_layers
from trtdsl.backend.capabilities import CLASSIC_8
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.passes import prepare
from trtdsl.passes.target import Target
from trtdsl.vision import Predictor

PHOTO = ROOT / "weights/textures.png"


@pytest.fixture(scope="module")
def textures():
    return models.unet(ROOT / "weights/textures.safetensors")


@pytest.mark.parametrize("method", ["max", "percentile", "mse"])
def test_the_mask_is_kept(textures, method, tmp_path):
    shutil.copy(PHOTO, tmp_path / "A.PNG")
    (tmp_path / "broken.jpg").write_text("no")
    with pytest.warns(TrtDslWarning, match="broken.jpg"):
        quantize(textures, tmp_path, method=method).save(tmp_path / "int8.safetensors")
    net = trtdsl.load_network(tmp_path / "int8.safetensors")
    before, after = (Predictor(model, reference=True)(PHOTO).mask for model in (textures, net))
    assert 0.99 < (before == after).mean() < 1


def test_a_concats_inputs_share_a_scale_and_the_ends_stay_float(textures):
    net = quantize(textures, PHOTO, skip="up1.conv.double_conv.3")
    layers = {layer.name: layer for layer in net.layers}
    for join in net.find(kind="cat"):
        names = [*join.inputs, f"{join.name}.quantize"]
        assert len({layers[name].arguments["scale"] for name in names}) == 1
    floats = [layer.name for layer in net.find(kind="conv2d") if not layer.arguments["int8"]]
    assert floats == ["inc.double_conv.0", "up1.conv.double_conv.3", "outc.conv"]


def test_empty_padding_leaves_one_quantize_layer():
    def padded(x):
        x = ops.conv2d(x, torch.randn(8, 8, 1, 1))
        x = ops.pad(x, (0, x.shape[3] % 2))
        return ops.conv2d(ops.conv2d(x, torch.randn(8, 8, 1, 1)), torch.randn(8, 8, 1, 1))

    graph = graph_of(quantize(network(padded, (1, 8, 4, "w")), [torch.randn(1, 8, 4, 5)]))
    for width, count in (5, 3), (6, 2):
        prepared, _ = prepare(specialise(graph, {"w": width}), Target(capabilities=CLASSIC_8))
        assert [node.op.kind for node in prepared.layers].count("quantize") == count


def residual(x):
    weights = torch.randn(4, 8, 8, 3, 3) / 8
    x = ops.relu(ops.conv2d(x, weights[0], padding=1))
    y = ops.relu(ops.conv2d(x, weights[1], padding=1))
    return ops.conv2d(ops.relu(ops.conv2d(y, weights[2], padding=1) + x), weights[3])


def test_a_residual_add_takes_one_quantised_input():
    net = quantize(network(residual, (1, 8, 8, 8)), [torch.randn(1, 8, 8, 8)])
    assert net.find(kind="add")[0].inputs == ("conv2d#3", "relu.quantize")


def test_the_ranking_finds_the_layer_that_suffers():
    def with_an_outlier(x):
        eye, loud = (
            torch.eye(8)[..., None, None],
            torch.tensor([300.0] + [1] * 7)[:, None, None, None],
        )
        for weight in (eye * loud, eye / loud, eye, eye):
            x = ops.conv2d(x, weight)
        return x

    net, data = (
        network(with_an_outlier, (1, 8, 16, 16)),
        [torch.randn(1, 8, 16, 16) for _ in range(3)],
    )
    assert next(iter(rank_layers(net, iter(data)))) == "conv2d#2"
    assert error(quantize(net, data).evaluate(data[0]), data[0]) > 0.3
    assert_close(quantize(net, data, skip="conv2d#2").evaluate(data[0]), data[0], 0.03)


def test_yolo_keeps_its_objects_and_its_decoding(checkpoints):
    net = quantize(models.yolo(checkpoints / "yolov5n-coco.pt"), bus_photo().parent)
    assert not net.find("24", kind="quantize")
    result = Predictor(net, reference=True)(bus_photo())
    assert sorted(item.name for item in result) == ["bus"] + ["person"] * 4


def test_rtx_refuses_before_building(textures):
    with pytest.raises(TrtDslError, match=r"can't run INT8.*pip install tensorrt"):
        quantize(textures, PHOTO).build_engine(tensorrt="rtx")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no data"),
        ([np.full((1, 1, 8, 8), np.nan)], {}, "NaN"),
        (PHOTO, {"method": "kl"}, "'mse'"),
    ],
)
def test_bad_input(textures, data, options, message):
    with pytest.raises(TrtDslError, match=message):
        quantize(textures, data, **options)
