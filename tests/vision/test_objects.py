"""Boxes, masks, keypoints and angles against Ultralytics' own steps."""

import json

import numpy as np
import pytest
import torch
import torchvision

from tests.support.checks import expected
from tests.support.families import bus_photo, yolo
from tests.support.their_yolo import predicted
from trtdsl import TrtDslWarning, models
from trtdsl.vision import Predictor, for_frames, read_image
from trtdsl.vision.frames import preparation

on_both = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])


def boxes_of(result):
    return torch.tensor([item.box for item in result]).reshape(-1, 4)


@pytest.mark.parametrize("size", [(1080, 810), (333, 500), (31, 17)])
def test_the_letterbox_is_ultralytics(size):
    from ultralytics.data.augment import LetterBox

    frame = read_image(bus_photo())[: size[0], : size[1]]
    ours = preparation(models.yolo(yolo("yolov8n")), {}).evaluate(frame[None])[0].transpose(1, 2, 0)
    assert np.abs(ours * 255 - LetterBox(640)(image=frame)).max() < 1.5


@pytest.mark.parametrize(("size", "inner"), [((1080, 811), (640, 481)), ((333, 500), (427, 640))])
def test_the_letterbox_of_validation_is_opencvs(size, inner):
    import cv2

    frame = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    ours = preparation(models.yolo(yolo("yolov8n")), {"fit": "val"}).evaluate(frame[None])[0]
    top, left = ((640 - side) // 2 for side in inner)
    ours = (ours.transpose(1, 2, 0) * 255).round()[top:, left:][: inner[0], : inner[1]]
    assert (ours == cv2.resize(frame, inner[::-1])).mean() > 0.99


@on_both
def test_the_people_and_the_bus(checkpoints, on_gpu):
    predict = Predictor(models.yolo(checkpoints / "yolov5n-coco.pt"), reference=not on_gpu)
    result = predict(bus_photo())
    assert sorted(item.name for item in result) == ["bus"] + ["person"] * 4
    bus = next(item for item in result if item.name == "bus")
    assert (
        torchvision.ops.box_iou(torch.tensor([bus.box]), torch.tensor([[15.0, 230, 805, 750]]))
        > 0.8
    )
    assert len(predict(np.zeros((200, 300, 3), np.uint8))) == 0
    if on_gpu:  # which uses the default stream while other threads capture their graphs
        frame = torch.tensor(read_image(bus_photo())).cuda()
        assert {len(each) for each in predict.stream(frame + 0 for _ in range(200))} == {5}


@on_both
@pytest.mark.parametrize("by_class", [True, False])
def test_ultralytics_own_detections(checkpoints, on_gpu, by_class):
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.nms import non_max_suppression

    path, frame = (
        checkpoints / "yolov8n-147-classes.pt",
        LetterBox(640)(image=read_image(bus_photo())),
    )
    model = torch.load(path, weights_only=False)["model"].float()
    predictions = expected(model, torch.tensor(frame).permute(2, 0, 1)[None] / 255)[0]
    (wanted,) = non_max_suppression(predictions, 0.05, 0.7, agnostic=not by_class)
    framed = for_frames(models.yolo(path), score_threshold=0.05, by_class=by_class)
    run = (
        framed.build_engine((1, 640, 640, 3), "fp32", tf32=False, verify=False)
        if on_gpu
        else framed
    )
    result = Predictor(run, reference=not on_gpu)(frame)
    assert len(wanted) > 20
    assert [item.label for item in result] == wanted[:, 5].tolist()
    assert (
        torchvision.ops.box_iou(boxes_of(result), wanted[:, :4].clamp(0, 640)).diag().min() >= 0.99
    )


def ultralytics_result(model, task, frame, threshold, folder):
    torch.save({"model": model, "train_args": {"task": task, "imgsz": 160}}, folder / "model.pt")
    options = {"conf": threshold, "max_det": 300, "retina_masks": True, "device": "cpu"}
    options |= {"nms": False} if getattr(model, "end2end", False) else {}
    return predicted(folder / "model.pt", frame, **options)


@on_both
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("yolov8n-seg", "segment"),
        ("yolov8n-pose", "pose"),
        ("yolov8n-obb", "obb"),
        ("yolo26n", "detect"),
    ],
)
def test_each_task(name, task, on_gpu, tmp_path):
    frame = read_image(bus_photo())[::9, ::9][:120, :80].repeat(2, 1).repeat(2, 0).repeat(2, 1)
    model = yolo(name)
    model.end2end = "26" in name
    x = torch.tensor(preparation(models.yolo(model), {"size": 160}).evaluate(frame[None]))
    raw = expected(model, x)[1]
    ranked = (
        raw.get("one2one", raw)["scores"].sigmoid().amax(1).flatten().sort(descending=True).values
    )
    cut = 4 + int((ranked[4:14] - ranked[5:15]).argmax())
    threshold = float(ranked[cut : cut + 2].mean())
    wanted = ultralytics_result(model, task, frame, threshold, tmp_path)

    net = models.yolo(tmp_path / "model.pt")
    result = Predictor(
        net,
        reference=not on_gpu,
        precision="fp32",
        verify=False,
        size=160,
        score_threshold=threshold,
    )(frame)
    theirs = wanted.obb if task == "obb" else wanted.boxes
    # For oriented boxes, Ultralytics lets a suppressed box suppress others, so it keeps fewer.
    assert 0 < len(theirs) <= len(result) <= len(theirs) + (task == "obb")
    if task == "obb":
        ours = torch.tensor(np.array([item.corners for item in result])).float()
        assert torch.cdist(theirs.xyxyxyxy.flatten(0, 1), ours.flatten(0, 1)).amin(1).max() < 3
    else:
        distances, order = torch.cdist(theirs.xyxy, boxes_of(result)).min(1)
        assert distances.max() < 3
    if task == "pose":
        ours = np.array([result[index].keypoints for index in order])
        np.testing.assert_allclose(ours, wanted.keypoints.data, atol=1.5)
    if task == "segment":
        ours = np.array([result[index].mask for index in order])
        assert ours.any()
        assert (ours == wanted.masks.data.numpy()).mean() > 0.99
        assert sum(result[0].to_dict()["mask"]["counts"][1::2]) == result[0].mask.sum()
    assert len(json.loads(json.dumps(result.to_dict()))["objects"]) == len(result)
    assert (np.array(result.draw()) != frame).any()
    assert on_gpu or "boxes" in for_frames(net).build_engine(verify=False).outputs


@on_both
def test_classification(on_gpu, tmp_path):
    frame = read_image(bus_photo())[:640, :800]
    wanted = ultralytics_result(yolo("yolov8n-cls"), "classify", frame, 0.25, tmp_path)
    result = Predictor(models.load(tmp_path / "model.pt"), reference=not on_gpu, verify=False)(
        frame
    )
    np.testing.assert_allclose(result.scores, wanted.probs.data, atol=0.01)
    assert result.label == wanted.probs.top1


@pytest.mark.gpu
def test_an_engine_that_was_built_without_frames(checkpoints):
    engine = models.yolo(checkpoints / "yolov5n-coco.pt").build_engine(
        (1, 3, 640, 480), verify=False
    )
    assert sorted(item.name for item in Predictor(engine)(bus_photo())) == ["bus"] + ["person"] * 4


def test_too_few_candidates_are_warned_of():
    predict = Predictor(
        models.yolo(yolo("yolov8n")), reference=True, size=64, score_threshold=0, candidates=8
    )
    with pytest.warns(TrtDslWarning, match="Raise score_threshold or candidates"):
        predict(bus_photo())
