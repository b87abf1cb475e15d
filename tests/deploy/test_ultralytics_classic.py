"""Ultralytics' own TensorRT loader and exporter, with nothing replaced.

Most models are shallow, as classic TensorRT takes over 7 minutes for a whole YOLOv8n.
"""

import numpy as np
import pytest
import torch

from tests.support.classic import NEEDS_CLASSIC
from tests.support.detectors import rows_of, share_found
from tests.support.families import bus_photo
from tests.support.their_yolo import SIZE, assert_same, predicted, saved, their_result
from trtdsl import Range, export_ultralytics, load_engine, models
from trtdsl.vision import Predictor, read_image

pytestmark = NEEDS_CLASSIC
PHOTO = read_image(bus_photo())
SQUARE = PHOTO[::8, ::8][:SIZE, :SIZE].copy()
"""Neither side resizes it, so both give the plan the same numbers."""


def exported(checkpoint, shape):
    engine = models.yolo(checkpoint).build_engine(shape, "fp32", tf32=False, optimization_level=0)
    return export_ultralytics(engine, checkpoint.with_suffix(".engine"))


@pytest.mark.parametrize(
    "name", ["yolov8n", "yolov8n-seg", "yolov8n-pose", "yolov8n-obb", "yolov8n-cls", "yolo26n"]
)
def test_it_loads_ours(name, tmp_path):
    checkpoint = saved(name, tmp_path, shallow=name != "yolov8n")
    path = exported(checkpoint, (1, 3, SIZE, SIZE))
    assert_same(predicted(path, device=0), their_result(checkpoint))


def test_it_loads_the_default_export(tmp_path):
    checkpoint = saved("yolov8n", tmp_path, shallow=True)
    path = export_ultralytics(models.yolo(checkpoint), tmp_path / "best.engine")
    found, wanted = predicted(path, device=0, max_det=20), their_result(checkpoint)
    assert share_found(wanted.boxes.data, found.boxes.data.cpu(), pixels=1, score=0.01) == 1


def test_it_changes_the_batch_and_size(tmp_path):
    from ultralytics import YOLO

    checkpoint = saved("yolov8n-seg", tmp_path, shallow=True)
    path = exported(checkpoint, Range((1, 3, 32, 32), (1, 3, SIZE, SIZE), (3, 3, 192, 192)))
    ours, theirs = YOLO(path), YOLO(checkpoint)
    for count, size in [(1, 128), (3, 192), (2, 64)]:
        frames = [PHOTO[100 * n :][:400, :800].copy() for n in range(count)]
        options = {"imgsz": size, "rect": True, "conf": 0.001, "max_det": 5, "verbose": False}
        wanted = theirs.predict(frames, device="cpu", **options)
        for pair in zip(ours.predict(frames, device=0, **options), wanted, strict=True):
            assert_same(*pair, 0.1)


@pytest.mark.parametrize("file", ["yolov5n-coco.pt", "darknet/yolo-fastest-1.1.weights"])
def test_it_tracks_with_a_trained_model(checkpoints, file, tmp_path):
    from ultralytics import YOLO

    pytest.importorskip("lap")
    net = models.load(checkpoints / file)
    engine = net.build_engine((1, 3, *net.metadata["size"]), optimization_level=0, verify=False)
    model = YOLO(export_ultralytics(engine, tmp_path / "best.engine"))
    frames = [np.roll(PHOTO[..., ::-1], 5 * n, axis=0) for n in range(8)]
    wanted = Predictor(net, reference=True, fit="letterbox", fill=114, score_threshold=0.5)(PHOTO)
    found = model.predict(frames[0], verbose=False)[0].boxes.data.cpu()
    assert [item.name for item in wanted].count("person") >= 2
    assert share_found(rows_of(wanted), found, pixels=3, score=0.02) == 1

    first, *_, last = (model.track(each, persist=True, verbose=False)[0].boxes for each in frames)
    nearest = torch.cdist(first.xywh[:, :2], last.xywh[:, :2]).argmin(1)
    assert last.id[nearest].tolist() == first.id.tolist()


def their_export(name, folder, **options):
    from ultralytics import YOLO

    options |= {"opset": 17, "simplify": False}  # the newest opset of TensorRT 8.6
    model = YOLO(saved(name, folder, shallow=True))
    return model.export(format="engine", imgsz=SIZE, device=0, **options)


@pytest.mark.filterwarnings("ignore:More boxes passed")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(pytest.param(f"yolov8n-{task}", {}, id=task) for task in ("seg", "obb", "cls")),
        pytest.param("yolov8n-pose", {"dynamic": True, "batch": 2}, id="dynamic pose"),
        pytest.param("yolov8n", {"quantize": 16}, id="fp16"),
        pytest.param("yolo26n", {"nms": False}, id="end2end"),
    ],
)
def test_we_load_its_export(name, options, tmp_path):
    path = their_export(name, tmp_path, **options)
    wanted, engine = predicted(path, SQUARE, device=0, imgsz=SIZE), load_engine(path)
    if wanted.probs is not None:
        np.testing.assert_allclose(Predictor(engine)(SQUARE).scores, wanted.probs.data.cpu(), 1e-3)
        return
    found, wanted = Predictor(engine, score_threshold=0.001)(SQUARE), wanted.cpu()
    best = (wanted.boxes if wanted.obb is None else wanted.obb)[0]
    assert found[0].name == wanted.names[int(best.cls)]
    assert found[0].score == pytest.approx(float(best.conf), abs=1e-3)
    if wanted.obb is not None:
        corners = torch.tensor(found[0].corners).float()
        assert torch.cdist(best.xyxyxyxy[0], corners).amin(1).max() < 1
        return
    assert share_found(wanted.boxes.data, rows_of(found), pixels=0.5, score=1e-3) == 1
    if wanted.keypoints is not None:
        np.testing.assert_allclose(found[0].keypoints, wanted.keypoints.data[0], atol=0.1)
    if wanted.masks is not None:
        assert (found[0].mask != wanted.masks.data[0].numpy()).mean() < 0.01


@pytest.mark.filterwarnings("ignore:This engine can't be captured in a CUDA graph")
def test_we_load_its_export_with_nms(tmp_path):
    """Against the checkpoint, as its own loader can't run this engine on TensorRT 8.6."""
    path = their_export("yolov8n", tmp_path, nms=True, conf=0.001)
    predict = Predictor(load_engine(path), score_threshold=0.001)
    for frame in (SQUARE, SQUARE[::-1].copy()) * 2:
        wanted = predicted(tmp_path / "best.pt", frame, device="cpu").boxes.data
        assert share_found(wanted, rows_of(predict(frame)), pixels=0.5, score=1e-3) == 1
