"""Choosing classes, and results in other tools' formats."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.checks import expected
from tests.support.families import yolo
from tests.validation import data
from trtdsl import TrtDslError, models
from trtdsl.vision import Detection, Detections, Predictor, for_frames

SCENE = data.scene((0, 1, 2), (1, 0, 0), (2, 3, 0))


def one(**fields):
    item = Detection(4, "", 0.5, (10, 5, 30, 15), **fields)
    return Detections(np.zeros((20, 40, 3), np.uint8), (item,))


@pytest.mark.parametrize(
    ("classes", "labels"), [(0, [0]), ("blue, red", [0, 2]), ([1, "blue"], [1, 2]), ("2", [2])]
)
def test_classes(classes, labels):
    for model in (data.detector(), for_frames(data.detector())):
        result = Predictor(model, reference=True, classes=classes)(SCENE)
        assert sorted(item.label for item in result) == labels


@pytest.mark.parametrize("classes", ["gren", 3, -1, True, []])
def test_unknown_classes_are_refused(classes):
    with pytest.raises(TrtDslError, match=r"no class .* Give 0 to 2|is empty"):
        Predictor(data.detector(), reference=True, classes=classes)


def test_several_labels_for_a_box_as_in_ultralytics():
    from ultralytics.utils.nms import non_max_suppression

    model, x = yolo("yolov8n"), torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    predictions = expected(model, x.permute(0, 3, 1, 2) / 255)[0]
    (wanted,) = non_max_suppression(predictions, 0.001, 0.7, multi_label=True, max_det=40)
    options = {"size": 64, "score_threshold": 0.001, "max_count": 40, "fit": "val"}
    result = Predictor(models.yolo(model), reference=True, multi_label=True, **options)(x[0])
    ours = torch.tensor([[*item.box, item.score, item.label] for item in result])
    assert len(ours) == len(wanted) > len(wanted[:, :4].unique(dim=0))
    assert (ours[:, None] - wanted).abs().amax(2).amin(0).max() < 0.01


def test_boxes_keypoints_and_angles():
    assert one().to_yolo() == "4 0.5 0.5 0.5 0.5\n"
    assert one().to_coco(7)[0].items() >= {"image_id": 7, "bbox": [10, 5, 20, 10]}.items()
    posed = one(keypoints=np.array([[4, 5, 0.9], [8, 10, 0.1]]))
    assert posed.to_yolo() == "4 0.5 0.5 0.5 0.5 0.1 0.25 2 0.2 0.5 0\n"
    assert posed.to_coco()[0]["keypoints"] == [4, 5, 2, 8, 10, 0]
    turned = one(angle=math.pi / 2)
    assert turned.to_yolo() == "4 0.625 0 0.625 1 0.375 1 0.375 0\n"
    assert turned.to_coco()[0]["bbox"] == [15, 0, 10, 20]
    with pytest.raises(TrtDslError, match="no masks"):
        one().label_image()


def test_masks():
    from skimage.draw import polygon2mask

    rows, columns = np.indices((20, 40))
    disc = np.hypot(rows - 12, columns - 20) < 9
    result = one(mask=disc | (rows + columns < 2))
    points = np.array(result.to_yolo().split()[1:], float).reshape(-1, 2) * [40, 20]
    assert (polygon2mask((20, 40), points[:, ::-1] - 0.5) == disc).all()
    assert (np.array(result.label_image()) == 5 * result[0].mask).all()


def test_from_the_command_line(cli, tmp_path):
    data.detector().save("m.safetensors")
    data.save(tmp_path / "photos/day/a.png", SCENE)
    command = "predict m.safetensors photos --classes red --save yolo --save coco".split()  # noqa: SIM905
    cli(*command), cli(*command[:3]), cli(*command)
    text = Path("out/labels/day/a.txt")
    assert text.read_text() == data.line(0, 1, 2)
    coco = json.loads(Path("out/coco.json").read_text())
    assert coco["images"] == [{"id": 1, "file_name": "day/a.png", "width": 32, "height": 32}]
    assert [entry["bbox"] for entry in coco["annotations"]] == [[8, 16, 8, 8]]
    assert "1.0000" in cli("val", "m.safetensors", "photos", "--labels", "out/coco.json")
    assert "0.9950" in cli("val", "m.safetensors", "photos", "--labels", "out/labels")

    for path in (text, Path("out/coco.json")):
        path.write_text("corrected")
        assert f"{path} exists, and is no earlier result" in cli(*command, status=1)
        assert path.read_text() == "corrected"
    assert "this model's is detect" in cli(*command[:3], "--save", "masks", status=1)


def test_instance_masks_from_the_command_line(cli, tmp_path):
    torch.save({"model": yolo("yolov8n-seg"), "train_args": {"imgsz": 64}}, "m.pt")
    data.save(tmp_path / "a.png", SCENE)
    options = "--frame", "score_threshold=0", "--frame", "max_count=5"
    cli("predict", "m.pt", "a.png", "--save", "masks", *options)
    labels = {
        entry["label"] + 1 for entry in json.loads(Path("out/a.png.json").read_text())["objects"]
    }
    assert set() < set(np.unique(Image.open("out/a.png.mask.png"))) - {0} <= labels
