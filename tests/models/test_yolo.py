"""YOLO against Ultralytics' own models."""

import re

import pytest
import torch
from torch import nn

from tests.support.checks import as_built, assert_close, error, expected, run_poisoned
from tests.support.families import yolo
from tests.support.ways import guesses_allowed, in_four_ways, inputs_like, with_slow
from trtdsl import TrtDslError, models

pytestmark = guesses_allowed

NAMES = [
    *("yolov5n", "yolov5n-p6", "yolov8n", "yolov8n-p2", "yolov8n-p6", "yolov8m"),
    *("yolov8n-seg", "yolov8n-pose", "yolov8n-obb", "yolov8n-cls"),
    *("yolo11n", "yolo11m", "yolo11x", "yolo11n-cls", "yolo12n", "yolo12l", "yolo12n-cls"),
    *(
        "yolo26n",
        "yolo26s",
        "yolo26n-p2",
        "yolo26n-p6",
        "yolo26n-seg",
        "yolo26n-pose",
        "yolo26n-obb",
        "yolo26n-cls",
    ),
]


def outputs(model, x):
    """What the model predicts, and its raw class logits."""
    predictions, raw = expected(model, x)
    if isinstance(raw, dict):
        raw = raw.get("one2one" if model.model[-1].end2end else "one2many", raw)["scores"]
    return predictions, raw


def raw_scores(results):
    if not isinstance(results, dict):
        return results
    return torch.cat([x.flatten(2) for name, x in results.items() if name.endswith("scores")], 2)


LARGER = ("yolov8m", "yolo11m", "yolo11x", "yolo12l", "yolo26s", "yolo26n-p2", "yolo26n-p6")


@pytest.mark.parametrize("name", with_slow(NAMES, LARGER))
def test_agrees_with_ultralytics(name):
    model, x = yolo(name), torch.rand(1, 3, 128, 192)
    predictions, raw = outputs(model, x)
    assert_close(models.load(model).evaluate(x), predictions, 1e-4)
    assert_close(raw_scores(models.yolo(model, part="head").evaluate(x)), raw, 1e-4)
    net = models.yolo(model.state_dict())
    assert_close(as_built(net, x.shape).evaluate(x), predictions, 1e-4)
    has_range = re.search(r"\dn$|v8n-[a-z]{3}", name)  # a fixed shape builds sooner
    engine = net.build_engine(None if has_range else x.shape, verify=False)
    assert engine.outputs.keys() == net.outputs.keys()


@pytest.mark.gpu
@in_four_ways
@pytest.mark.parametrize("name", NAMES)
def test_on_the_gpu(name, precision, dynamic, record_property):
    model, x = yolo(name), torch.rand(1, 3, 128, 192)
    net = models.yolo(model).expose(raw="*.linear" if "cls" in name else "*.scores.cat")
    engine = net.build_engine(None if dynamic else x.shape, precision, verify=False)
    found = max(error(run_poisoned(engine, y), outputs(model, y)) for y in inputs_like(x, dynamic))
    record_property("error", found)
    assert found <= 1e-2


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n-pose", "yolo26n-seg", "yolo26n-obb"])
def test_a_fused_model_in_a_training_checkpoint(name, tmp_path):
    model, x = yolo(name).half().float(), torch.rand(1, 3, 64, 96)
    if "26" in name:
        model.end2end = True
        assert_close(
            models.yolo(model.state_dict(), end2end=True).evaluate(x), outputs(model, x)[0], 1e-4
        )
    model.names = {n: f"thing {n}" for n in range(7)}
    torch.save(
        {"model": model.fuse(verbose=False), "train_args": {"imgsz": 320}}, tmp_path / "best.pt"
    )
    net = models.load(tmp_path / "best.pt")
    for source in (net, models.yolo(model.state_dict())):
        assert_close(source.evaluate(x), expected(model, x)[0], 1e-4)
    assert (net.metadata["names"][6], net.metadata["size"]) == ("thing 6", [320, 320])
    assert net.build_engine(x.shape, verify=False).metadata == net.metadata


@pytest.mark.parametrize(("part", "layers"), [("backbone", (4, 6, 9)), ("neck", (15, 18, 21))])
def test_feature_maps(part, layers):
    model, x, maps = yolo("yolov8n"), torch.rand(1, 3, 64, 64), []
    for index in layers:
        model.model[index].register_forward_hook(lambda _, __, result: maps.append(result))
    expected(model, x)
    results = models.yolo(model, part=part).evaluate(x)
    assert list(results) == ["p3", "p4", "p5"]
    assert_close(results, maps, 1e-4)


def test_a_state_dict_asks_for_the_keypoints_that_it_cannot_tell():
    model, x = yolo("yolov8n-pose", data_kpt_shape=(6, 2)), torch.rand(1, 3, 64, 64)
    with pytest.raises(TrtDslError, match=r"12 outputs.*kpt_shape"):
        models.yolo(model.state_dict())
    for net in (models.yolo(model), models.yolo(model.state_dict(), kpt_shape=(6, 2))):
        assert_close(net.evaluate(x), outputs(model, x)[0], 1e-4)


def test_forks_are_refused_by_name():
    with pytest.raises(TrtDslError, match="'1' is a GhostConv"):
        models.yolo(yolo("yolov8n-ghost"))
    model = yolo("yolov8n")
    model.model[2].m[0].gate = nn.Sigmoid()
    with pytest.raises(TrtDslError, match=r"2.m.0.gate \(Sigmoid\)"):
        models.yolo(model)


def test_a_size_that_is_no_multiple_of_the_stride():
    with pytest.raises(TrtDslError, match="multiple of 32"):
        models.yolo(yolo("yolov8n")).build_engine((1, 3, 640, 360))
