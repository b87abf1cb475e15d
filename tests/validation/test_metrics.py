"""Each figure against the tool that its users know it from."""

import json
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.families import bus_photo
from tests.validation import data
from tests.validation.data import NAMES, figures, save
from trtdsl import TrtDslError, models, validate
from trtdsl.validation.datasets.dataset import Instance
from trtdsl.validation.metrics.average_precision import AveragePrecision
from trtdsl.vision import Detection, Detections, Predictor, read_image

BLANK = np.zeros((64, 64, 3), np.uint8)


def test_iou_and_dice_are_monais(tmp_path):
    from monai.metrics import DiceMetric, MeanIoU

    rng = np.random.default_rng(0)
    wanted = rng.integers(0, 3, (6, 12, 16))
    wanted[0], wanted[1] = 0, wanted[1] // 2 * 2
    found = np.where(rng.random(wanted.shape) < 0.7, wanted, rng.integers(0, 3, wanted.shape))
    for n in range(len(found)):
        save(tmp_path / f"images/{n}.png", data.painted(found[n]))
        save(tmp_path / f"masks/{n}.png", wanted[n].astype(np.uint8))
    ours = validate(data.segmenter(), tmp_path, precisions=()).rows["source"]
    for name, metric in (("IoU", MeanIoU()), ("Dice", DiceMetric())):
        metric(*(torch.eye(3)[torch.tensor(x)].permute(0, 3, 1, 2) for x in (found, wanted)))
        assert ours.overall[name] == pytest.approx(metric.aggregate().item(), abs=1e-6)
        each = [row[name] for row in ours.by_class.values()]
        assert each == pytest.approx(metric.aggregate("mean_batch").tolist(), abs=1e-6)
    pooled = [
        ((found == n) & (wanted == n)).sum() / ((found == n) | (wanted == n)).sum()
        for n in range(3)
    ]
    assert ours.overall["pooled IoU"] == pytest.approx(np.mean(pooled))


def test_top_1(tmp_path):
    for n, (folder, label) in enumerate([("red", 0), ("red", 1), ("blue", 2), ("red", 0)]):
        save(tmp_path / f"val/{folder}/{n}.png", data.painted(np.full((4, 4), label)))
    save(tmp_path / "train/red/0.png", data.painted(np.full((4, 4), 1)))
    report = validate(data.classifier(), tmp_path, precisions=())
    assert report.rows["source"].overall == {"top-1": 0.75}
    assert report.rows["source"].by_class == {0: {"top-1": 2 / 3}, 2: {"top-1": 1}}
    assert [case.image[-5:] for case in report.worst] == ["1.png"]


def random_scenes(count, crowds):
    """Labels, and detections that are near them, twice over, or nowhere near."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        boxes = np.c_[rng.integers(4, 30, (4, 2)), rng.integers(12, 28, (4, 2))][: rng.integers(5)]
        truth, found = [], []
        for x, y, w, h in boxes.tolist():
            outline = [[x, y, x + w, y, x + w / 2, y + h]]
            truth.append(
                Instance(int(rng.integers(3)), [x, y, w, h], outline, rng.random() < crowds)
            )
        for item in [*truth, *truth, Instance(0, [40, 40, 9, 9])]:
            x, y, w, h = (item.box + rng.normal(0, 1.2, 4)).tolist()
            rows, columns = np.indices((64, 64)) + 0.5
            mask = (rows > y) & (abs(columns - x - w / 2) < (y + h - rows) / h * w / 2)
            found.append(Detection(item.label, "", rng.random(), (x, y, x + w, y + h), mask=mask))
        yield Detections(BLANK, tuple(sorted(found, key=lambda item: -item.score))), truth


def test_image_by_image_is_cocos_map_of_the_whole():
    from pycocotools import mask
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    metric, labels, results = AveragePrecision(NAMES, True, False), [], []
    for n, (found, truth) in enumerate(random_scenes(30, crowds=0.15)):
        metric.add(found, truth)
        results += found.to_coco(n)
        for item in truth:
            entry = {"id": len(labels) + 1, "image_id": n, "category_id": item.label, "area": 99}
            labels.append(entry | {"bbox": item.box, "segmentation": item.outline})
            labels[-1]["iscrowd"] = item.is_crowd
    coco, images = COCO(), [{"id": n, "height": 64, "width": 64} for n in range(30)]
    coco.dataset = {"info": {}, "images": images, "annotations": labels}
    coco.dataset["categories"] = [{"id": n} for n in range(3)]
    coco.createIndex()
    for entry in results:
        entry["segmentation"] = mask.frPyObjects(entry["segmentation"], 64, 64)
    for kind, prefix in (("bbox", ""), ("segm", "mask ")):
        whole = COCOeval(coco, coco.loadRes(results), kind)
        whole.evaluate(), whole.accumulate(), whole.summarize()
        ours = [metric.figures().overall[prefix + name] for name in ("mAP50-95", "mAP50")]
        assert 0.1 < ours[0] < 0.9
        assert ours == pytest.approx(whole.stats[:2], abs=1e-6)


def test_the_curve_is_integrated_as_ultralytics_does():
    from torchvision.ops import box_convert, box_iou
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class

    metric, rows = AveragePrecision(NAMES, False, True), []
    validator = object.__new__(BaseValidator)
    validator.iouv = torch.linspace(0.5, 0.95, 10)
    for found, truth in random_scenes(30, crowds=0):
        metric.add(found, truth)
        ours, theirs = (torch.tensor([item.label for item in side]) for side in (found, truth))
        boxes = box_convert(torch.tensor([x.box for x in truth]).reshape(-1, 4), "xywh", "xyxy")
        overlaps = box_iou(boxes, torch.tensor([item.box for item in found]))
        hits = validator.match_predictions(ours, theirs, overlaps)
        rows.append((hits, [item.score for item in found], ours, theirs))
    wanted = ap_per_class(*map(np.concatenate, zip(*rows, strict=True)))[5]
    each = [row["mAP50-95"] for row in metric.figures().by_class.values()]
    assert each == pytest.approx(wanted.mean(1), abs=1e-6)


@pytest.mark.slow
def test_map_is_that_of_ultralytics_val(checkpoints, tmp_path):
    """The labels are the model's own results at another size."""
    from ultralytics import YOLO

    path, photo = checkpoints / "yolov8n-147-classes.pt", read_image(bus_photo())
    net = models.yolo(path)
    predict = Predictor(net, reference=True, size=512, score_threshold=0.1)
    for n in range(8):
        image = photo[60 * n :, 20 * n :][: 640 - 30 * n, :640]
        save(tmp_path / f"images/{n}.png", Image.fromarray(image))
        save(tmp_path / f"labels/{n}.txt", predict(image).to_yolo())
    names = json.dumps(net.metadata["names"])
    file = save(tmp_path / "data.yaml", f"train: images\nval: images\nnames: {names}")
    options = {"rect": False, "plots": False, "workers": 0, "device": "cpu", "project": tmp_path}
    wanted = YOLO(path).val(data=file, **options).box
    assert wanted.map > 0.05
    assert list(figures(net, file).values()) == pytest.approx([wanted.map, wanted.map50], abs=0.002)


def test_a_detection_costs_a_few_bytes():
    metric, (found, truth) = AveragePrecision(NAMES, False, True), next(random_scenes(1, 0))
    found = Detections(BLANK, found.objects[:1] * 100)
    metric.add(found, truth)
    tracemalloc.start()
    for _ in range(40):
        metric.add(found, truth)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 40 * 100 * 32


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(TrtDslError, match="pip install pycocotools"):
        figures(data.detector(), data.yolo_set(tmp_path))
