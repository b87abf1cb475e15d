"""Faster R-CNN and Mask R-CNN against torchvision, to their final boxes and masks."""

import functools

import numpy as np
import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign

from tests.models.test_torchvision_detectors import table, tables
from tests.support.checks import as_built, assert_close, expected
from tests.support.detectors import rows_of, share_found
from tests.support.two_stage import rcnn
from tests.support.ways import guesses_allowed, with_slow
from trtdsl import Network, Range, TrtDslError, compare, models
from trtdsl.ops.regions import pyramid_roi_align
from trtdsl.vision import Predictor

pytestmark = guesses_allowed

OPTIONS = {"min_size": 128, "max_size": 200, "proposals": 60, "max_count": 12}
LARGE = ["fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn_v2"]
NAMES = ["maskrcnn_resnet18", "fasterrcnn_mobilenet_v3_large_fpn", *LARGE]
detector = functools.partial(rcnn, **OPTIONS)


@pytest.mark.parametrize("name", with_slow(NAMES, LARGE))
def test_agrees_with_torchvision(name):
    model, x = detector(name), torch.rand(2, 3, 98, 140)
    results = as_built(models.fpn(model.state_dict(), **OPTIONS), x.shape).evaluate(x)
    assert results["complete"].all()
    for wanted, found in zip(map(table, expected(model, x)), tables(results), strict=True):
        assert len(found) == len(wanted) == 12
        assert share_found(wanted, found, 0.02, 1e-4) == 1


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_live_module_on_frames(on_gpu):
    frame = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    model = detector(NAMES[0])
    (wanted,) = expected(model, torch.tensor(frame).permute(2, 0, 1)[None] / 255)
    net = models.load(model)  # whose random weights leave scores too close to be ranked in FP16
    run = net.build_engine((1, 3, 90, 120), "fp32", tf32=False) if on_gpu else net
    result = Predictor(run, reference=not on_gpu)(frame)
    assert share_found(table(wanted), rows_of(result), 0.02, 1e-4) == 1
    theirs, ours = wanted["masks"][:, 0].numpy() > 0.5, np.stack([item.mask for item in result])
    common, union = (f(theirs[:, None], ours).sum((2, 3)) for f in (np.logical_and, np.logical_or))
    assert (common / np.maximum(union, 1)).max(1).min() > (0.99 if on_gpu else 0.999)


def test_an_engine_without_tf32_needs_no_cautious_form():
    net = models.load(detector(NAMES[0]))
    plan = net.build_engine((1, 3, 90, 120), "fp32", tf32=False, verify=False).plan
    assert max(map(len, plan.split(b"__global__")[1:-1])) < 2e6


def test_each_box_is_read_from_its_level():
    torch.manual_seed(0)
    maps = [torch.randn(2, 3, 640 // stride, 768 // stride) for stride in (4, 8, 16, 32)]
    starts, sides = torch.randint(0, 99, (2, 8, 2)), [0, 30, 111, 112, 223, 224, 448, 700]
    boxes = torch.cat([starts, starts + torch.tensor(sides)[:, None]], 2).float()
    pool = MultiScaleRoIAlign(list("0123"), 7, 2)
    wanted = pool(dict(zip("0123", maps, strict=True)), list(boxes), [(640, 768)] * 2)
    net = Network()
    *xs, regions = (net.input(f"x{n}", x.shape) for n, x in enumerate([*maps, boxes]))
    net.output("y", pyramid_roi_align(xs, (4, 8, 16, 32), regions, (7, 7), 2, 14))
    assert_close(net.evaluate(*maps, boxes), wanted, 1e-4)


def test_nothing_is_found():
    net = models.fpn(detector(NAMES[0]).state_dict(), **OPTIONS, score_threshold=1.0)
    assert not Predictor(net, reference=True)(np.zeros((40, 50, 3), np.uint8))


def test_another_mask_head_is_noticed():
    model = detector(NAMES[0])
    model.roi_heads.mask_predictor.register_forward_hook(lambda _, __, y: y.flip(3))
    with pytest.raises(TrtDslError, match="other objects"):
        models.load(model)


def test_compare_matches_objects_and_masks():
    model = detector(NAMES[0])
    report = compare(models.load(model), model, shape=(2, 3, 98, 140), parser=False, runs=0)
    assert report.rows["reference"].detections.matched == 24
    assert not report.findings


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "dynamic"), [("fp32", False), ("fp16", True)])
def test_on_the_gpu(precision, dynamic):
    model, x = detector(NAMES[0]), torch.rand(2, 3, 98, 140)
    shape = Range((1, 3, 64, 64), (1, 3, 128, 128), (2, 3, 400, 400)) if dynamic else x.shape
    net = models.fpn(model.state_dict(), **OPTIONS)
    results = net.build_engine(shape, precision)(x)
    for wanted, found in zip(map(table, expected(model, x)), tables(results), strict=True):
        assert share_found(wanted[:8], found, 1, 0.02) >= 0.75
