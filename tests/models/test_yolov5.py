"""Anchor-based YOLOv5 against the model classes of its own repository."""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from packaging.version import Version

from tests.support.checks import assert_close, error, expected, listed, run_poisoned
from tests.support.randomise import randomise
from tests.support.ways import guesses_allowed, in_four_ways, inputs_like
from trtdsl import TrtDslError, models

pytestmark = guesses_allowed

NAMES = ["yolov5s", "hub/yolov5n6", "segment/yolov5n-seg", "classify"]


@pytest.fixture(scope="module")
def package():
    """Its modules import plotting and packaging libraries that its models never use."""
    if not importlib.util.find_spec("yolov5"):
        pytest.skip("the yolov5 package isn't installed")
    absent = [n for n in ("pandas", "seaborn", "pkg_resources") if not importlib.util.find_spec(n)]
    import torchvision  # noqa: F401 (these two would look into the stand-ins)
    import ultralytics.utils.plotting  # noqa: F401

    sys.modules.update({name: mock.MagicMock(parse_version=Version) for name in absent})
    try:
        return importlib.import_module("yolov5.models.yolo")
    finally:
        for name in absent:
            del sys.modules[name]


def yolov5(package, name, x):
    description = Path(package.__file__).parent
    kind = package.SegmentationModel if "seg" in name else package.DetectionModel
    model = kind(str(description / f"{name.replace('classify', 'yolov5n')}.yaml"), nc=10)
    if name == "classify":
        model = package.ClassificationModel(model=model, nc=10)
    else:
        model.model[-1].anchors *= 1.3  # as if retrained
    return randomise(model, x)


def with_scores(results, name):
    """The scores also stand alone, since box coordinates drown them out."""
    kept = listed(results)[: 1 + ("seg" in name)]
    return [*kept, kept[0][..., 4:]]


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_its_package(package, name, tmp_path):
    x = torch.rand(1, 3, 128, 192)
    model = yolov5(package, name, x)
    wanted = with_scores(expected(model, x), name)
    torch.save({"model": model}, tmp_path / "best.pt")
    for source in (tmp_path / "best.pt", model.state_dict(), model.fuse()):
        net = models.load(source)
        assert len(net.outputs) == len(wanted) - 1
        assert_close(with_scores(net.evaluate(x), name), wanted, 1e-4)
    assert net.build_engine(x.shape, verify=False).outputs.keys() == net.outputs.keys()


def test_a_neck_with_no_way_down_needs_the_pickled_model(package):
    x = torch.rand(1, 3, 64, 64)
    description = Path(package.__file__).parent / "hub/yolov5-fpn.yaml"
    narrow = yaml.safe_load(description.read_text()) | {"width_multiple": 0.125, "nc": 2}
    model = randomise(package.DetectionModel(narrow | {"depth_multiple": 0.33}), x)
    wanted = with_scores(expected(model, x), "")
    assert_close(with_scores(models.yolo(model).evaluate(x), ""), wanted, 1e-4)
    with pytest.raises(TrtDslError, match="wiring is unknown"):
        models.yolo(model.state_dict())


@pytest.mark.gpu
@in_four_ways
@pytest.mark.parametrize("name", NAMES)
def test_on_the_gpu(package, name, precision, dynamic, record_property):
    x = torch.rand(1, 3, 128, 192)
    model = yolov5(package, name, x)
    engine = models.load(model).build_engine(None if dynamic else x.shape, precision, verify=False)
    found = max(
        error(with_scores(run_poisoned(engine, y), name), with_scores(expected(model, y), name))
        for y in inputs_like(x, dynamic)
    )
    record_property("error", found)
    assert found <= 1e-2
