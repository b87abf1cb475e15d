"""Whole models, as their exporters write them, held to ONNX Runtime."""

import functools
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from examples.repair_onnx_resize import repaired
from tests.frontends.onnx.support import by_onnx_runtime, exported, noise, saved
from tests.support.checks import as_built, assert_close, error, expected, through_source
from tests.support.families import FAMILIES, Family, bus_photo, yolo
from tests.support.randomise import randomise
from trtdsl import from_onnx, load_engine, load_network, models
from trtdsl.backend.capabilities import RTX_1_6
from trtdsl.compare.parser import _quietly
from trtdsl.compile.profiles import choose_profiles
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.passes import prepare
from trtdsl.passes.speed import default_speedups
from trtdsl.passes.target import Target
from trtdsl.vision import Predictor
from weights.classic_unet import ClassicUNet

TF2ONNX = Path(__file__).with_name("tf2onnx_unet.onnx")
OPSETS = [9, 11, 13, 17, "dynamo"]
IMAGE = (1, 3, 64, 96)
OWN = {
    "classic": Family(lambda: ClassicUNet(width=8, depth=2), (1, 3, 37, 45)),
    "classic transposed": Family(lambda: ClassicUNet(width=8, depth=2, bilinear=False), IMAGE),
}
NAMES = [
    *OWN,
    *("Unet resnet34", "Unet mobilenet_v2", "Unet efficientnet-b0", "Unet tu-tf_efficientnet"),
    *("Unet scse", "UnetPlusPlus", "FPN resnet34", "ResNet-18 FPN p6 from c5"),
    *("MONAI UNet", "MONAI BasicUNet", "MONAI DynUNet 3D residual", "nnU-Net", "nnU-Net 3D"),
    *("yolov5n", "yolov8n", "yolov8n-pose", "yolo11n-seg", "yolo12n", "yolo26n"),
]
NOT_EXPORTED = {
    9: ("classic", "classic transposed", "Unet tu-tf_efficientnet", "FPN resnet34", "yolo26n"),
    "dynamo": ("Unet tu-tf_efficientnet",),  # which takes the exporter minutes
}
QUICK = [
    *(("classic", 11), ("classic", "dynamo"), ("ResNet-18 FPN p6 from c5", 9)),
    *(("nnU-Net 3D", 13), ("yolov8n", 17)),
]


@functools.lru_cache(1)
def family(name):
    if not name.startswith("yolo"):
        return (found := (OWN | FAMILIES)[name]).model(), found.shape
    model = yolo(name)
    vars(model.model[-1]).update(export=True, dynamic=True, format="onnx")
    return model, IMAGE


def rewrites(net, shape):
    graph, (profile,) = choose_profiles(graph_of(net), shape)
    graph = specialise(graph, profile.fixed)
    return prepare(graph, Target(speedups=default_speedups(RTX_1_6, "fp16", graph)))[1]


def image(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        pytest.param(name, opset, marks=() if (name, opset) in QUICK else pytest.mark.slow)
        for name in NAMES
        for opset in OPSETS
        if name not in NOT_EXPORTED.get(opset, ())
    ],
)
def test_a_family(name, opset, tmp_path):
    model, shape = family(name)
    net = from_onnx(path := exported(model, shape, tmp_path / "a.onnx", opset))
    x = image(3, *shape[1:-1], shape[-1] + 32)
    wanted = by_onnx_runtime(path, x)
    assert_close(net.evaluate(x), wanted, 2e-5)
    assert_close(as_built(net, x.shape).evaluate(x), wanted, 2e-5)
    assert [port.shape for port in net.build_engine(x.shape).outputs.values()] == [
        y.shape for y in wanted
    ]


@pytest.mark.parametrize(
    "name",
    [
        *("classic", "yolov8n"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in NAMES
            if name not in ("classic", "yolov8n")
        ),
    ],
)
def test_it_gets_the_rewrites_of_the_built_in_model(name, tmp_path):
    model, shape = family(name)
    shape = (1, shape[1], *[32 * -(-size // 32) for size in shape[2:]])
    built_in = rewrites(models.load(model), shape)
    for dynamic in (False, True):
        net = from_onnx(exported(model, shape, tmp_path / "a.onnx", 17, dynamic))
        assert set(rewrites(net, shape)) >= set(built_in)
    assert built_in or "3D" in name


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("yolov8n", 1),
        *(pytest.param(n, 2, marks=pytest.mark.slow) for n in ("FPN resnet34", "Unet resnet34")),
        *(pytest.param(n, 1, marks=pytest.mark.slow) for n in ("yolo11n-seg", "yolo26n")),
    ],
)
def test_a_fixed_batch_is_freed(name, batch, tmp_path):
    model, shape = family(name)
    path = exported(model, (batch, *shape[1:]), tmp_path / "a.onnx", 17, dynamic=False)
    x = image(3 * batch, *shape[1:])
    each = [by_onnx_runtime(path, part) for part in np.split(x, 3)]
    wanted = [np.concatenate(parts) for parts in zip(*each, strict=True)]
    assert_close(from_onnx(path, free_batch=True).evaluate(x), wanted, 2e-5)


def test_a_vision_transformer_is_freed_of_its_batch(tmp_path):
    from timm.models import VisionTransformer

    model = VisionTransformer(32, 8, num_classes=5, embed_dim=16, depth=1, num_heads=2)
    x = torch.rand(3, 3, 32, 32)
    path = exported(randomise(model, x), (1, 3, 32, 32), tmp_path / "a.onnx", 17, dynamic=False)
    net = from_onnx(path, free_batch=True)
    assert_close(net.evaluate(x), expected(model, x))
    assert len(net.find(kind="gelu")) == 1


@pytest.mark.parametrize("opset", [9, 17])
def test_spelt_out_activations_are_one_layer_again(opset, tmp_path):
    kinds = [nn.SiLU, nn.Mish, nn.Hardswish, nn.ReLU6, nn.GELU]
    model = nn.Sequential(*(layer for kind in kinds for layer in (nn.Conv2d(3, 3, 1), kind())))
    path = exported(randomise(model, torch.rand(IMAGE)), IMAGE, tmp_path / "a.onnx", opset)
    net, x = from_onnx(path), 3 * noise(*IMAGE)
    assert [layer.kind for layer in net.layers[1::2]] == [k.__name__.lower() for k in kinds]
    assert_close(net.evaluate(x), by_onnx_runtime(path, x))


def test_so_are_group_norm_and_the_sum_of_a_stack(tmp_path):
    class Merged(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 6, 1), nn.GroupNorm(2, 6)

        def forward(self, x):
            x = self.conv(x)
            return torch.stack([x, self.norm(x), x.relu()]).sum(0)

    path = exported(randomise(Merged(), torch.rand(IMAGE)), IMAGE, tmp_path / "a.onnx")
    net, x = from_onnx(path), noise(2, 3, 9, 7)
    assert [layer.kind for layer in net.layers] == ["conv2d", "group_norm", "relu", "add", "add"]
    assert_close(net.evaluate(x), by_onnx_runtime(path, x))


@pytest.mark.parametrize("shape", [(2, 32, 48, 3), None])
def test_a_channels_last_model_from_tf2onnx(shape):
    net, x = from_onnx(TF2ONNX), noise(2, 32, 48, 3)
    wanted = by_onnx_runtime(TF2ONNX, x)
    assert_close(net.evaluate(x), wanted)
    assert_close(as_built(net, shape).evaluate(x), wanted)
    kinds = [layer.kind for layer in as_built(net, shape, speedups=[]).layers]
    assert [at for at, kind in enumerate(kinds) if kind == "permute"] == [0, len(kinds) - 1]
    assert kinds.count("pad") == 1  # the reflecting one
    assert net.build_engine(shape).outputs["classes"].shape[-1] == 3


def test_it_is_an_ordinary_network(tmp_path):
    model, shape = family("classic")
    path, x = exported(model, shape, tmp_path / "a.onnx"), image(*shape)
    net, wanted = models.load(path), by_onnx_runtime(path, x)
    net.save(tmp_path / "a.safetensors")
    for copy in (load_network(tmp_path / "a.safetensors"), through_source(net, tmp_path)):
        assert_close(copy.evaluate(x), wanted)
    nodes = [node for node in onnx.load(path).graph.node if node.op_type in ("Conv", "Resize")]
    layers = [layer for layer in net.layers if layer.kind in ("conv2d", "interpolate")]
    assert [layer.name for layer in layers] == [node.name for node in nodes]
    first = net.cut(features="/inc/double_conv/double_conv.5/Relu")
    assert_close(first.evaluate(x), expected(model.inc, torch.from_numpy(x)))


@pytest.mark.parametrize(
    ("name", "task", "dynamic"),
    [
        ("yolov8n", "detect", False),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                *(("yolov8n", "detect", True), ("yolo26n", "detect", True)),
                *(("yolo11n-seg", "segment", False), ("yolov8n-pose", "pose", True)),
                *(("yolov8n-obb", "obb", True), ("yolov8n-cls", "classify", False)),
            ]
        ),
    ],
)
def test_an_export_by_ultralytics_gives_the_checkpoints_answers(name, task, dynamic, tmp_path):
    from ultralytics import YOLO

    checkpoint = tmp_path / "best.pt"
    torch.save({"model": yolo(name), "train_args": {"imgsz": 128, "task": task}}, checkpoint)
    how = {"nms": False} if "26" in name else {}
    with _quietly():
        path = YOLO(checkpoint, task).export(
            format="onnx", imgsz=128, dynamic=dynamic, simplify=False, **how
        )
    net, built_in = from_onnx(path), models.load(checkpoint, **{"end2end": True} if how else {})
    assert str(net.inputs["images"].shape[2]) == ("32*height" if dynamic else "128")
    fit = {} if (dynamic and not how) or task == "classify" else {"fit": "letterbox"}
    ours = Predictor(net, reference=True)(bus_photo())
    theirs = Predictor(built_in, reference=True, **fit)(bus_photo())
    if task == "classify":
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)
        return
    assert [found.name for found in ours] == [found.name for found in theirs] != []
    np.testing.assert_allclose([f.box for f in ours], [f.box for f in theirs], atol=0.05)


def test_the_example_repairs_a_resize(tmp_path, monkeypatch):
    model, shape = family("classic")
    flawed = ClassicUNet(width=8, depth=2).eval()
    flawed.load_state_dict(model.state_dict())
    for level in (flawed.up1, flawed.up2):  # as older releases of PyTorch exported it
        level.up.align_corners = False
    old = onnx.load(exported(flawed, shape, tmp_path / "a.onnx", 11))
    for node in (node for node in old.graph.node if node.op_type == "Resize"):
        next(a for a in node.attribute if a.name.startswith("coord")).s = b"asymmetric"
    path, x = saved(old, tmp_path / "old.onnx"), torch.rand(shape)
    assert error(from_onnx(path).evaluate(x), expected(model, x)) > 0.02
    assert_close(repaired(path).evaluate(x), expected(model, x))
    monkeypatch.setattr(sys, "argv", ["", str(path), str(tmp_path / "a.engine")])
    runpy.run_path(repaired.__code__.co_filename, run_name="__main__")
    assert list(load_engine(tmp_path / "a.engine").inputs) == ["x"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["classic", "FPN resnet34", "yolov8n", "tf2onnx"])
@pytest.mark.parametrize("fixed", [False, True])
def test_on_the_gpu(name, fixed, tmp_path):
    path, x = TF2ONNX, image(2, 32, 48, 3)
    if name != "tf2onnx":
        model, shape = family(name)
        path, x = exported(model, shape, tmp_path / "a.onnx"), image(*shape)
    engine = from_onnx(path).build_engine(x.shape if fixed else None)
    assert_close(engine(x), by_onnx_runtime(path, x), 2e-2)
