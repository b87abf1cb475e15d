"""Data sets as people keep them."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.validation import data
from tests.validation.data import detector, figures, line, save, scene, yolo_set
from trtdsl import TrtDslError, validate

BEST = pytest.approx({"mAP50-95": 0.995, "mAP50": 0.995})


@pytest.mark.parametrize(
    "head",
    [
        "path: .\nval: [images/val]\n",
        "path: set\nval: images\\val\n",
        "path: ../set\nval: list.txt\n",
        "val: ../images/val\n",
        "val: images/val\ndownload: raise SystemExit\n",
    ],
)
def test_paths_in_a_data_yaml(head, tmp_path):
    save(tmp_path / "set/list.txt", "./images/val/a.png\r\n\r\nimages/val/b.png")
    report = validate(detector(), yolo_set(tmp_path / "set", head), precisions=())
    assert (report.rows["source"].overall, report.counts) == (BEST, {0: 1, 2: 1})


def test_untidy_labels(tmp_path):
    file = yolo_set(tmp_path)
    save(tmp_path / "images/val/C.PNG", scene((1, 0, 0), (1, 2, 2)))
    polygon = "1.0\t0.5 0.5 0.75 0.5 0.75 0.75"
    save(tmp_path / "labels/val/C.TXT", f"\ufeff{line(1, 0, 0) * 2}\r\n{polygon}")
    for name in ("empty", "missing"):
        save(tmp_path / f"images/val/{name}.png", scene())
    save(tmp_path / "labels/val/empty.txt", "")
    save(tmp_path / "images/val/broken.jpg", "no image")
    for given in (file, tmp_path, tmp_path / "images/val"):
        report = validate(detector(), given, precisions=())
        assert (report.rows["source"].overall, report.counts) == (BEST, {0: 1, 1: 2, 2: 1})
    assert report.setting.startswith("5 images")
    assert "no label file count as empty: 2" in report.notes[0]
    assert "broken.jpg" in report.notes[1]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("0 0,5 0,5 0,1 0,1", "'0,5' is no number"),
        ("3 0.5 0.5 0.1 0.1", "the class 3 isn't one of 0 to 2"),
        ("0 12 14 5 5", "12 isn't from 0 to 1"),
        ("0 nan 0.5 0.1 0.1", "nan isn't from 0 to 1"),
        ("0 0.5 0.5 0.1 0.1 0.9", "there are 6 numbers"),
    ],
)
def test_a_bad_label_is_named_with_its_line(text, problem, tmp_path):
    file = yolo_set(tmp_path)
    save(tmp_path / "labels/val/b.txt", f"{line(0, 0, 0)}\n{text}")
    with pytest.raises(TrtDslError, match=rf"b\.txt, line 3: {problem}"):
        figures(detector(), file)


def test_classes_are_matched_by_name_or_else_by_order(tmp_path):
    file = yolo_set(tmp_path, names=["Blue", "green", "red"])
    assert figures(detector(), file)["mAP50"] == 0
    report = validate(detector(["a", "b", "c"]), file, precisions=())
    assert report.rows["source"].overall == BEST
    assert "matched by their order: 'Blue = a'" in report.notes[0]
    assert validate(detector([]), file, precisions=()).names == ["Blue", "green", "red"]
    with pytest.raises(TrtDslError, match="4 classes and the model 3"):
        figures(detector(), yolo_set(tmp_path, names=list("wxyz")))


def coco_set(root, **changes):
    save(root / "val2017/a.png", scene((0, 1, 2), (2, 3, 0)))
    entries = [{"category_id": 7, "bbox": [8, 16, 8, 8]}, {"category_id": 3, "bbox": [24, 0, 8, 8]}]
    entries[1] |= changes
    content = {
        "images": [{"id": 9, "file_name": "a.png", "width": 32, "height": 32}],
        "categories": [{"id": n, "name": x} for n, x in [(0, "all"), (7, "red"), (3, "blue")]],
        "annotations": [{"id": n, "image_id": 9} | entry for n, entry in enumerate(entries)],
    }
    return save(root / "annotations/instances_val2017.json", json.dumps(content))


def test_coco(tmp_path):
    file, best = coco_set(tmp_path), pytest.approx({"mAP50-95": 1, "mAP50": 1})
    assert figures(detector(), file) == best
    (tmp_path / "val2017").rename(tmp_path / "photos")
    assert figures(detector(), tmp_path / "photos", labels=file) == best
    with pytest.raises(TrtDslError, match=r"such as a\.png\. Give their folder"):
        figures(detector(), file)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"bbox": [1, 2, 3]}, "its bbox"),
        ({"category_id": 5}, "its category_id 5 isn't listed"),
        ({"segmentation": {"size": [32, 32], "counts": [5]}}, "its run lengths"),
    ],
)
def test_a_bad_annotation_is_named(change, problem, tmp_path):
    with pytest.raises(TrtDslError, match=rf"val2017\.json, annotation 2 \(id 1\): {problem}"):
        figures(detector(), coco_set(tmp_path, **change))


LABELS = (np.arange(48).reshape(6, 8) % 3).astype(np.uint8)


def test_palette_masks_and_an_ignored_label(tmp_path):
    save(tmp_path / "images/val/a.PNG", data.painted(LABELS))
    save(tmp_path / "images/val/bare.png", data.painted(LABELS))
    for value, options in ((255, {}), (9, {"ignore": 9})):
        mask = Image.fromarray(np.where(np.arange(8) < 2, value, LABELS).astype(np.uint8))
        mask.putpalette(np.random.default_rng(0).bytes(768))
        save(tmp_path / "Masks/val/a_mask.PNG", mask)
        report = validate(data.segmenter(), tmp_path, precisions=(), **options)
        assert set(report.rows["source"].overall.values()) == {1}
        assert any("no mask are left out: 1" in note for note in report.notes)
    with pytest.raises(TrtDslError, match=r"a_mask\.PNG has the value 9.*--ignore 9"):
        figures(data.segmenter(), tmp_path)


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "RGBA"])
def test_masks_of_0_and_255(mode, tmp_path):
    save(tmp_path / "photos/a.png", data.painted(LABELS))
    save(tmp_path / "truth/a.png", Image.fromarray(LABELS == 0).convert(mode))
    options = {"labels": tmp_path / "truth", "precisions": ()}
    report = validate(data.binary_segmenter(), tmp_path / "photos", **options)
    assert report.rows["source"].by_class[1]["Dice"] == 1


@pytest.mark.parametrize(
    ("name", "mask", "problem"),
    [
        ("a", data.painted(LABELS), "is in colours"),
        ("a", LABELS[:3], "is 3x8, but its image is 6x8"),
        ("other", LABELS, "has no label for any image"),
    ],
)
def test_bad_masks(name, mask, problem, tmp_path):
    save(tmp_path / "images/a.png", data.painted(LABELS))
    save(tmp_path / f"masks/{name}.png", mask)
    with pytest.raises(TrtDslError, match=problem):
        figures(data.segmenter(), tmp_path)
