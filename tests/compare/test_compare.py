import json
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.checks import ROOT, network
from tests.support.families import bus_photo
from tests.support.randomise import randomise
from trtdsl import compare, from_torch, models, ops
from trtdsl.compare.figures import figures
from weights.classic_unet import ClassicUNet, named

SHAPE = (1, 3, 48, 64)


@pytest.fixture
def model():
    return randomise(ClassicUNet(width=8, depth=2), torch.rand(SHAPE))


@pytest.fixture
def net(model):
    return models.unet(model.state_dict())


def quickly(net, model=None, **options):
    return compare(net, model, **{"shape": SHAPE, "parser": False, "runs": 0} | options)


@pytest.mark.usefixtures("no_gpu")
def test_with_no_gpu_it_compares_what_it_can(net, model):
    report = compare(net, model, shape=SHAPE)
    assert report.ok
    assert report.findings == []
    assert report.rows["reference"].outputs["logits"].mask_agreement == 1
    assert report.rows["engine"].plan_bytes > 0 < report.rows["parser"].plan_bytes
    assert "engines were built but not run" in str(report)


@pytest.mark.gpu
def test_every_runner_on_the_gpu(net, model, tmp_path):
    torch.onnx.export(model, torch.rand(SHAPE), tmp_path / "own.onnx", dynamo=False)
    net.build_engine(SHAPE, "bf16", verify=False).save(tmp_path / "old.engine")
    report = compare(net, model, shape=SHAPE, plan=tmp_path / "old.engine", tolerance=0.08, runs=5)
    assert report.ok
    for name in ("engine", "parser", "plan"):
        row = report.rows[name]
        assert row.ok
        assert min(row.latency.median, row.device_bytes, row.load_seconds, len(row.layer_times)) > 0
    assert report.rows["pytorch"].latency.median > 0
    assert compare(net, shape=SHAPE, parser=tmp_path / "own.onnx", runs=0).rows["parser"].ok


@pytest.mark.parametrize(
    ("plant", "layer", "words"),
    [
        (
            lambda net: net.update("up2.up", align_corners=False),
            "up2.up.interpolate",
            "about half a pixel",
        ),
        (
            lambda net: net.update("up1.up", mode="nearest", align_corners=False),
            "up1.up.interpolate",
            "mode",
        ),
        (
            lambda net: net.replace("up1.cat", lambda a, b: ops.cat([b, a], 1)),
            "up1.cat.cat",
            "order",
        ),
        (
            lambda net: net.update("down1.maxpool_conv.1.double_conv.4", eps=1e-2),
            "down1.maxpool_conv.1.double_conv.4",
            "eps",
        ),
        (
            lambda net: net.insert_after("outc.conv", ops.sigmoid),
            "outc.conv.sigmoid",
            "first to differ",
        ),
    ],
)
def test_planted_faults_are_traced(net, model, plant, layer, words):
    report = quickly(plant(net), named(module=model))
    (finding,) = report.findings
    assert not report.ok
    assert finding.layer == layer
    assert words in finding.problem
    assert ".py:" in finding.source


def test_an_overflow_on_the_users_data_is_named_with_its_remedy(model):
    net, x = models.unet(model), torch.rand(SHAPE) * 1e5
    report = quickly(net, model, inputs=x)
    assert report.findings[0].layer == "inc.double_conv.0"
    assert "with_precision" in report.findings[0].problem
    assert quickly(net.with_precision(report.keep_in_fp32, "fp32"), model, inputs=x).ok


@pytest.mark.gpu
def test_the_layer_that_the_engine_gets_wrong(net):
    def negated(trt, network, x):
        return network.add_unary(x, trt.UnaryOperation.NEG)

    faulty = net.insert_after("up1.pad", lambda x: ops.raw(negated, x, reference=torch.clone))
    assert [finding.layer for finding in quickly(faulty).findings] == ["up1.pad.raw"]


def test_a_failed_export_is_a_row():
    class Unexportable(nn.Module):
        def forward(self, x):
            return torch.tensor(x.tolist()) * 0 + x.relu() + 0 * torch.special.airy_ai(x)

    report = compare(network(ops.relu, (2, 3)), Unexportable(), runs=0)
    assert "dynamo=True" in report.rows["parser"].failure
    assert "parser failed" in str(report)
    assert report.ok


def test_a_shift_is_put_in_words():
    x = F.interpolate(torch.rand(1, 2, 8, 8), scale_factor=8, mode="bicubic").numpy()
    assert figures((x + np.roll(x, 1, 3)) / 2, x, {}).shift == "shifted by about half a pixel"
    assert figures(x + np.random.default_rng(0).normal(0, 0.02, x.shape), x, {}).shift is None


def test_detections_are_matched_on_a_real_image(checkpoints):
    path = checkpoints / "yolov8n-147-classes.pt"
    model = torch.load(path, weights_only=False)["model"].float()
    found = (
        quickly(models.yolo(path), model, inputs=bus_photo(), shape=None)
        .rows["reference"]
        .detections
    )
    assert 0 < found.expected == found.matched == found.found


def test_the_page_stands_alone_and_names_stay_text(model, tmp_path):
    name = "<script>alert(1)</script>\"'"
    net = from_torch(model, torch.rand(SHAPE), dynamic=False).cut(**{name: "outc.conv"})
    report = quickly(net.update("up2.up", align_corners=False), model)
    report.save_html(tmp_path / "page.html")
    report.save_json(tmp_path / "data.json")
    tags, texts, reader = [], [], HTMLParser()
    reader.handle_starttag, reader.handle_data = lambda *tag: tags.append(tag), texts.append
    reader.feed((tmp_path / "page.html").read_text())
    assert name in texts
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert all(dict(given)["src"].startswith("data:") for tag, given in tags if tag == "img")
    assert (
        json.loads((tmp_path / "data.json").read_text())["findings"][0]["layer"]
        == "up2.up.interpolate"
    )


def test_the_command_sets_its_exit_status(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from safetensors.torch import load_file\n"
        "from weights.classic_unet import ClassicUNet\n"
        "def trained():\n"
        "    model = ClassicUNet(1, 3, 16, 3)\n"
        f"    model.load_state_dict(load_file({str(ROOT / 'weights/textures.safetensors')!r}))\n"
        "    return model\n"
    )
    common = "compare", ROOT / "weights/textures.safetensors", "--torch", "mine.py", "--no-parser"
    common += "--input", ROOT / "weights/textures.png"
    assert "Agrees" in cli(*common, "--json", "report.json", "--html", "report.html")
    assert "up1.up" in cli(*common, "--set", "align_corners=False", status=1)
