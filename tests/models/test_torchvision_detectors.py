"""FCOS, SSD and SSDlite against torchvision, to their final boxes."""

import numpy as np
import pytest
import torch

from tests.support.checks import as_built, expected
from tests.support.detectors import rows_of, share_found, torchvision_detector
from tests.support.ways import guesses_allowed, with_slow
from trtdsl import Range, TrtDslError, compare, models
from trtdsl.vision import Predictor

pytestmark = guesses_allowed

DETECTORS = {
    "fcos_resnet50_fpn": {"min_size": 128, "max_size": 200},
    "ssd300_vgg16": {},
    "ssdlite320_mobilenet_v3_large": {},
}
LARGE = ["fcos_resnet50_fpn", "ssd300_vgg16"]
each_detector = pytest.mark.parametrize("name", DETECTORS)


def detector(name):
    return torchvision_detector(name, torch.rand(2, 3, 100, 140), **DETECTORS[name])


def table(found):
    return torch.column_stack([found[name] for name in ("boxes", "scores", "labels")])


def tables(results):
    return [
        table({name: x[image, :count] for name, x in results.items() if x.ndim > 1})
        for image, count in enumerate(results["count"])
    ]


@each_detector
def test_agrees_with_torchvision(name, tmp_path):
    model, x = detector(name), torch.rand(2, 3, 98, 140)
    torch.save(model.state_dict(), tmp_path / "model.pth")
    net = models.load(tmp_path / "model.pth", **DETECTORS[name])
    results = as_built(net, x.shape).evaluate(x)
    assert results["complete"].all()
    for wanted, found in zip(map(table, expected(model, x)), tables(results), strict=True):
        assert 10 < len(found) == len(wanted)
        assert share_found(wanted, found, 0.02, 1e-4) > 0.98


@pytest.mark.parametrize("name", with_slow(DETECTORS, LARGE))
def test_builds(name):
    engine = models.load(detector(name)).build_engine((2, 3, 98, 140), verify=False)
    assert engine.outputs["count"].shape == (2,)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", with_slow(DETECTORS, LARGE))
def test_a_live_module_on_frames(name, on_gpu):
    frame = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    model = detector(name)
    model.score_thresh, model.nms_thresh, model.detections_per_img = 0.05, 0.4, 40
    wanted = table(expected(model, torch.tensor(frame).permute(2, 0, 1)[None] / 255)[0])
    result = Predictor(models.load(model), reference=not on_gpu, verify=False)(frame)
    slack, share = ((1, 0.02), 0.8) if on_gpu else ((0.02, 1e-4), 1)
    assert len(result) == len(wanted) == 40
    assert share_found(wanted, rows_of(result), *slack) >= share


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "dynamic"), [("fp32", True), ("fp16", False)])
@each_detector
def test_on_the_gpu(name, precision, dynamic):
    model, x = detector(name), torch.rand(2, 3, 98, 140)
    shape = Range((1, 3, 64, 64), (1, 3, 128, 128), (2, 3, 400, 400)) if dynamic else x.shape
    results = models.load(model).build_engine(shape, precision, verify=not dynamic)(x)
    for wanted, found in zip(map(table, expected(model, x)), tables(results), strict=True):
        assert share_found(wanted[:50], found, 1, 0.02) >= 0.85


def test_ssd_with_other_default_boxes_needs_its_module():
    from torchvision.models.detection import anchor_utils, ssdlite

    model, x = detector("ssdlite320_mobilenet_v3_large"), torch.rand(1, 3, 98, 140)
    model.anchor_generator = anchor_utils.DefaultBoxGenerator([[2]] * 6)
    channels = [part[1].in_channels for part in model.head.regression_head.module_list]
    model.head = ssdlite.SSDLiteHead(channels, [4] * 6, 5, torch.nn.BatchNorm2d)
    with pytest.raises(TrtDslError, match="default boxes aren't torchvision's"):
        models.load(model.state_dict())
    (wanted,), (found,) = expected(model, x), tables(models.load(model).evaluate(x))
    np.testing.assert_allclose(found[:, 4], wanted["scores"], rtol=1e-3)


def test_compare_matches_the_objects():
    model = detector("ssdlite320_mobilenet_v3_large")
    report = compare(models.load(model), model, shape=(2, 3, 98, 140), parser=False, runs=0)
    assert report.rows["reference"].detections.matched == 600
    assert not report.findings
