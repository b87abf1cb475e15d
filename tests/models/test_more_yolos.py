"""YOLOv3, v6, v9, v10, YOLO-World and RT-DETR against Ultralytics, from the files that it saves."""

import numpy as np
import pytest
import torch

from tests.support.checks import as_built, assert_close, error, expected, run_poisoned
from tests.support.detectors import CLASSES, rows_of, share_found, ultralytics
from tests.support.families import bus_photo
from tests.support.ways import guesses_allowed, with_slow
from trtdsl import TrtDslError, export_ultralytics, models
from trtdsl.vision import Predictor, read_image

pytestmark = guesses_allowed

SMALL = ["yolov3-tiny", "yolov6n", "yolov9t", "yolov10n", "yolov8n-world", "yolov8n-worldv2"]
LARGE = ["yolov3", "yolov3-spp", "yolov9c-seg", "yolov9e", "yolov10s"]
RT_DETRS = ["rtdetr-l", "rtdetr-x", "rtdetr-resnet50", "yolov8n-rtdetr"]
ALL = SMALL + LARGE + RT_DETRS


def saved(model, folder):
    """As training saves it, in FP16. The model is rounded alike."""
    path = folder / "best.pt"
    torch.save({"model": model.half(), "train_args": {"task": "detect", "imgsz": 160}}, path)
    model.float()
    return path


def in_pixels(rows, x):
    from ultralytics.utils.ops import xywhn2xyxy

    return torch.cat([xywhn2xyxy(rows[:, :4], x.shape[3], x.shape[2]), rows[:, 4:]], 1)


@pytest.mark.parametrize("name", with_slow(SMALL + LARGE, LARGE))
def test_agrees_with_ultralytics(name, tmp_path):
    model, x = ultralytics(name), torch.rand(2, 3, 96, 128)
    net = models.load(saved(model, tmp_path))
    assert_close(as_built(net, x.shape).evaluate(x), expected(model, x)[0], 1e-4)
    assert_close(models.yolo(model.fuse(verbose=False)).evaluate(x), expected(model, x)[0], 1e-4)


@pytest.mark.parametrize("name", with_slow(ALL, {*ALL} - {"yolov8n-rtdetr"}))
def test_builds(name):
    net = models.yolo(ultralytics(name))
    engine = net.build_engine(None if "world" in name else (2, 3, 160, 192), verify=False)
    assert engine.outputs.keys() == net.outputs.keys()


@pytest.mark.parametrize("name", with_slow(RT_DETRS, RT_DETRS[1:]))
def test_rt_detr(name, tmp_path):
    model, x = ultralytics(name), torch.rand(2, 3, 128, 160)
    results = [as_built(models.load(saved(model, tmp_path)), x.shape).evaluate(x)]
    results += [models.yolo(model.fuse(False)).evaluate(x)]
    for image, wanted in enumerate(expected(model, x)[0]):
        for found in results:
            assert share_found(in_pixels(wanted, x), found[image], 0.05, 1e-4) > 0.98


@pytest.mark.gpu
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", [*SMALL, "yolov9e"])
def test_on_the_gpu(name, dynamic):
    model, x = ultralytics(name), torch.rand(2, 3, 128, 192)
    net = models.yolo(model).expose(raw="*.scores.cat")
    engine = net.build_engine(None if dynamic else x.shape, verify=not dynamic)
    predictions, raw = expected(model, x)
    assert error(run_poisoned(engine, x), [predictions, raw.get("one2many", raw)["scores"]]) <= 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "dynamic", "share"),
    [("fp32", False, 0.95), ("fp16", False, 0.8), ("fp16", True, 0.8)],
)
def test_rt_detr_on_the_gpu(precision, dynamic, share):
    """Rounding changes which of the nearly tied cells become queries, so some objects differ."""
    model, x = ultralytics("rtdetr-l"), torch.rand(2, 3, 160, 192)
    net = models.yolo(model)
    engine = net.build_engine(None if dynamic else x.shape, precision, verify=not dynamic)
    for wanted, found in zip(expected(model, x)[0], run_poisoned(engine, x)[0], strict=True):
        assert share_found(in_pixels(wanted[:100], x), found, 1, 0.02) >= share


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov10n", "yolov8n-worldv2", "yolov8n-rtdetr"])
def test_the_objects_of_ultralytics_predict(name, on_gpu, tmp_path):
    import ultralytics as package

    model, frame = ultralytics(name), np.ascontiguousarray(read_image(bus_photo())[::4, ::4])
    model.end2end = "v10" in name
    path = saved(model, tmp_path)
    theirs = (package.RTDETR if "rtdetr" in name else package.YOLO)(path)
    options = {"conf": 0.01, "max_det": 20, "device": "cpu", "verbose": False}
    options |= {"nms": False} if "v10" in name else {}
    (wanted,) = theirs.predict(frame[..., ::-1].copy(), **options)
    result = Predictor(
        models.load(path),
        reference=not on_gpu,
        precision="fp32",
        verify=False,
        score_threshold=0.01,
        max_count=20,
    )(frame)
    rows = wanted.boxes.data.clone()
    rows[:, :4] = package.utils.ops.clip_boxes(rows[:, :4], frame.shape)
    assert len(result) == len(rows) == 20
    assert share_found(rows, rows_of(result), 2, 0.02) >= 0.8
    assert all(item.name == wanted.names[item.label] for item in result)


def test_yolo_world_has_the_classes_that_were_set(tmp_path):
    net = models.load(saved(ultralytics("yolov8n-worldv2"), tmp_path))
    assert (net.metadata["names"], net.metadata["classes"]) == (CLASSES, 3)


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov6n", "yolov9t", "yolov10n", "yolov8n-world"])
def test_a_bare_state_dict_is_refused(name):
    with pytest.raises(TrtDslError, match="checkpoint that training wrote"):
        models.load(ultralytics(name).state_dict())


def test_rt_detr_is_not_handed_to_ultralytics_as_a_yolo(tmp_path):
    with pytest.raises(TrtDslError, match="RT-DETR"):
        export_ultralytics(models.yolo(ultralytics("yolov8n-rtdetr")), tmp_path / "best.engine")
