import csv
import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_commands import MODEL, PHOTO
from tests.validation import data
from tests.validation.data import detector, save, yolo_set
from trtdsl import models, validate
from trtdsl.vision import Predictor, for_frames, read_image
from trtdsl.vision.frames import with_frames


@pytest.fixture
def folder(cli, tmp_path):
    detector().save("good.safetensors")
    detector(shift=1).save("moved.safetensors")
    yolo_set(tmp_path)
    return tmp_path


def test_a_drop_past_the_limit_fails(cli, folder):
    """A box that is moved by an eighth has an IoU of 7/9, so passes 6 of the 10 thresholds."""
    command = "val", "good.safetensors", "data.yaml", "--also", "moved.safetensors"
    assert "Within 0.4 of the source" in cli(*command, "--max-drop", 0.4)
    printed = cli(*command, "--max-drop", 0.39, "--json", "r.json", "--html", "r.html", status=1)
    assert "Past the limit of 0.39: moved.safetensors." in printed
    report = json.loads(Path("r.json").read_text())
    assert report["drops"]["moved.safetensors"] == pytest.approx(0.4 * 0.995)
    assert [case["distance"] for case in report["worst"]] == pytest.approx([2 / 9] * 2)
    assert Path("r.html").read_text().count("<img") == 2 * (1 + len(report["rows"]))


def test_with_no_gpu_a_limit_is_not_passed_unchecked(cli, folder, no_gpu):
    assert "no GPU, so no engine ran, in fp16" in cli("val", "good.safetensors", "data.yaml")
    printed = cli("val", "good.safetensors", "data.yaml", "--max-drop", 0.1, status=1)
    assert "Nothing was compared" in printed
    save(folder / "photos/a.png", data.scene())
    assert "nothing can be measured" in cli("val", "good.safetensors", "photos", status=1)


def test_agreement_with_no_labels(tmp_path):
    image = np.full((4, 4, 3), [200, 0, 0], np.uint8)
    image[:2], image[0] = [0, 200, 0], [100, 120, 0]
    save(tmp_path / "a.png", image), save(tmp_path / "b.png", image[2:])
    others = {"redder": data.segmenter((2, 1, 1))}
    report = validate(data.segmenter(), tmp_path, precisions=(), others=others)
    assert "as there are no labels" in str(report)
    assert report.rows["redder"].by_class[1]["IoU"] == 0.5
    assert [(Path(case.image).name, case.distance) for case in report.worst] == [("a.png", 0.25)]


def test_the_source_gets_the_settings_of_a_model_for_frames(tmp_path):
    others = {"framed": for_frames(detector(), score_threshold=0.95, bgr=True)}
    report = validate(detector(), yolo_set(tmp_path), precisions=(), others=others)
    assert [row.overall["mAP50"] for row in report.rows.values()] == [0, 0]
    assert "is lower at this threshold" in str(report)


def test_names_stay_text(cli, folder):
    names = ["=1+1", "007", "<b>é"]
    yolo_set(folder, names=names)
    save(folder / "images/val/<i>.png", data.scene((1, 0, 0)))
    save(folder / "labels/val/<i>.txt", data.line(1, 1, 1))
    command = "val good.safetensors data.yaml --names data.yaml --csv r.csv --html r.html"
    cli(*command.split(), "--also", "moved.safetensors")
    with open("r.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row[2] for row in rows[:5]] == ["class", "all", "'=1+1", "007", "<b>é"]
    page = Path("r.html").read_text("utf-8")
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in "bi")


@pytest.mark.parametrize("file", ["data.yaml", "labels/val/a.txt", "images/val/b.png"])
def test_no_input_is_written_over(cli, folder, file):
    before = Path(file).read_bytes()
    assert "also the input" in cli("val", "good.safetensors", "data.yaml", "--csv", file, status=1)
    assert Path(file).read_bytes() == before


def textures(folder):
    """Crops of the quick start's image, labelled by its model."""
    predict, photo = Predictor(models.load(MODEL), reference=True), read_image(PHOTO)
    for n in range(2):
        crop = save(folder / f"images/{n}.png", photo[:64, 200 * n :][:, :128])
        save(folder / f"masks/{n}.png", predict(crop).label_image())


def test_int8(cli, tmp_path):
    textures(tmp_path)
    cli("val", MODEL, ".", "--int8", "images", "--json", "r.json")
    rows = json.loads(Path("r.json").read_text())["rows"]
    assert 0.8 < rows["int8"]["overall"]["Dice"] < rows["source"]["overall"]["Dice"] == 1


def test_the_detector_that_is_scored_builds():
    net = with_frames(detector(), {"multi_label": True, "candidates": 3840, "fit": "val"})
    assert "boxes" in net.build_engine(verify=False).outputs


@pytest.mark.gpu
def test_each_precision_and_a_saved_engine(cli, folder):
    cli("build", "good.safetensors", "-o", "good.engine")
    command = "val good.safetensors data.yaml --precision fp32 --precision fp16 --also good.engine"
    assert "source: fp32, fp16, good.engine." in cli(*command.split(), "--max-drop", 0.001)
    assert "0.9950" in cli("val", "good.engine", "data.yaml")


@pytest.mark.gpu
def test_a_segmenters_engine(tmp_path):
    textures(tmp_path)
    report = validate(models.load(MODEL), tmp_path, max_drop=0.02)
    assert report.ok
    assert report.rows["fp16"].device == "TensorRT"
