"""Random checkpoints as Ultralytics saves them, and what its `YOLO` finds with a file."""

import torch

from tests.support.families import bus_photo, yolo
from trtdsl import models
from trtdsl.vision import read_image

SIZE = 96
FRAME = read_image(bus_photo())[::9, ::9]


def saved(name, folder, **arguments):
    model = yolo(name, **arguments)
    model.end2end = "26" in name
    model.names = {n: f"né {n}" for n in range(7)}
    task = {"seg": "segment", "cls": "classify"}.get(name[8:], name[8:] or "detect")
    torch.save({"model": model, "train_args": {"task": task, "imgsz": SIZE}}, folder / "best.pt")
    return folder / "best.pt"


def predicted(path, frame=FRAME, **options):
    from ultralytics import YOLO

    options = {"conf": 0.001, "max_det": 5, "rect": False, "verbose": False} | options
    return YOLO(path).predict(frame[..., ::-1].copy(), **options)[0]


def their_result(path):
    return predicted(
        path,
        device="cpu",
        **({"nms": False} if models.yolo(path).metadata.get("head") == "end2end" else {}),
    )


def assert_same(result, wanted, tolerance=1e-2):
    assert result.names == wanted.names
    parts = [n for n in ("boxes", "obb", "keypoints", "probs") if getattr(wanted, n) is not None]
    for name in parts:
        ours, theirs = (getattr(each, name).data.cpu() for each in (result, wanted))
        assert len(theirs)
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
    if wanted.masks is not None:
        assert (result.masks.data.cpu() != wanted.masks.data).float().mean() < 0.01
