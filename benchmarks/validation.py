"""`validate` against Ultralytics' `val`: python -m benchmarks.validation YOLO_CHECKPOINT [COUNT]

The images are JPEG files of COCO's sizes, cut from bus.jpg, and model-labelled at another size.
Both sides run in FP16, and are timed from the call to the figures, after a run on 100 images.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from ultralytics import YOLO

import trtdsl
from benchmarks.turns import machine
from tests.support.families import bus_photo

_KINDS = 100


def write_data(root: Path, checkpoint: str, count: int) -> Path:
    model, photo, random = YOLO(checkpoint), Image.open(bus_photo()), np.random.default_rng(0)
    images, labels = root / "images", root / "labels"
    for folder in (images, labels):
        folder.mkdir(parents=True)
    for n in range(min(count, _KINDS)):
        size, zoom = [(640, 480), (640, 427), (480, 640)][n % 3], random.uniform(0.7, 1.25)
        corner = random.uniform(0, np.subtract(photo.size, span := np.multiply(size, zoom)))
        image = photo.resize(size, box=(*corner, *corner + span))
        image.save(images / f"{n}.jpg", quality=90)
        model(image, imgsz=512, conf=0.1, verbose=False)[0].save_txt(labels / f"{n}.txt")
        (labels / f"{n}.txt").touch()
    for n in range(_KINDS, count):
        shutil.copy(images / f"{n % _KINDS}.jpg", images / f"{n}.jpg")
        shutil.copy(labels / f"{n % _KINDS}.txt", labels / f"{n}.txt")
    names = json.dumps(list(model.names.values()))
    (file := root / "data.yaml").write_text(f"train: images\nval: images\nnames: {names}")
    return file


def ours(checkpoint: str, data: Path) -> float:
    report = trtdsl.validate(trtdsl.models.yolo(checkpoint), data, source=False)
    return report.rows["fp16"].overall["mAP50-95"]


def theirs(checkpoint: str, data: Path) -> float:
    options = {"half": True, "rect": False, "plots": False, "verbose": False}
    return float(YOLO(checkpoint).val(data=data, project=data.parent, **options).box.map)


def main(checkpoint: str, count: str = "5000") -> None:
    lines = [machine()]
    with tempfile.TemporaryDirectory() as folder:
        few = write_data(Path(folder, "few"), checkpoint, _KINDS)
        many = write_data(Path(folder, "many"), checkpoint, int(count))
        for name, side in {"trtdsl --no-source": ours, "Ultralytics": theirs}.items():
            side(checkpoint, few)
            before, start = psutil.Process().memory_info().rss, time.perf_counter()
            figure, seconds = side(checkpoint, many), time.perf_counter() - start
            grown = psutil.Process().memory_info().rss - before >> 20
            lines.append(f"{name}: {seconds:.1f} s, mAP50-95 {figure:.4f}, {grown} MiB more")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
