"""The networks that the benchmarks time, with random weights. Each is a PyTorch module."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tests.support import families
from tests.support.randomise import randomise
from weights.classic_unet import ClassicUNet


def _classic(bilinear: bool) -> Any:
    return randomise(ClassicUNet(bilinear=bilinear), torch.rand(1, 3, 64, 64))


def _yolo(name: str) -> Any:
    model = families.yolo(name, nc=80).fuse(verbose=False)
    model.model[-1].export = True
    return model


SUITE: dict[str, tuple[Callable[[], Any], int]] = {
    "UNet, bilinear": (lambda: _classic(True), 512),
    "UNet, transposed": (lambda: _classic(False), 512),
    "Unet, ResNet-34": (families.FAMILIES["Unet resnet34"].model, 512),
    "FPN, ResNet-34": (families.FAMILIES["FPN resnet34"].model, 512),
    "ResNet-50 FPN": (families.FAMILIES["ResNet-50 FPN"].model, 800),
    "YOLOv5n": (lambda: _yolo("yolov5n"), 640),
    "YOLOv8n": (lambda: _yolo("yolov8n"), 640),
    "YOLOv8s": (lambda: _yolo("yolov8s"), 640),
    "YOLO11n": (lambda: _yolo("yolo11n"), 640),
}
"""How to make each, and the side of its input."""


def chosen(parts: Sequence[str]) -> list[str]:
    """The networks that have one of these in their names, or all."""
    return [name for name in SUITE if any(part in name for part in parts or [""])]
