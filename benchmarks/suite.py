"""The networks that the benchmarks time, with random weights. Each is a PyTorch module."""

from collections.abc import Callable, Iterable, Sequence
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


def _nnunet(architecture: str, widths: Sequence[int], rank: int, blocks: Any = 2) -> Any:
    from dynamic_network_architectures.architectures import unet

    conv, norm = (getattr(torch.nn, f"{kind}{rank}d") for kind in ("Conv", "InstanceNorm"))
    strides = [1] + [2] * (len(widths) - 1)
    decoder = 2 if blocks == 2 else 1
    model = getattr(unet, architecture)(
        *(1, len(widths), list(widths), conv, 3, strides, blocks, 3, decoder, True),
        **{"norm_op": norm, "norm_op_kwargs": {"affine": True}},
        **{"nonlin": torch.nn.LeakyReLU, "nonlin_kwargs": {"inplace": True}},
    )
    return randomise(
        model, torch.rand(1, 1, *[2 ** len(widths) // 2] * (rank - 1), 2 ** len(widths))
    )


def _smp(architecture: str, encoder: str) -> Any:
    return families.smp(architecture, encoder).model()


_WIDTHS = (32, 64, 128, 256, 320, 320)
_MONAI = families.monai(
    "UNet", (1, 1, 32, 32, 32), (16, 32, 64, 128, 256), (2,) * 4, num_res_units=2
)
WIDER: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "nnU-Net 3D": (lambda: _nnunet("PlainConvUNet", _WIDTHS, 3), (1, 1, 128, 128, 128)),
    "nnU-Net 2D": (
        lambda: _nnunet("PlainConvUNet", (32, 64, 128, 256, 512, 512, 512), 2),
        (8, 1, 512, 512),
    ),
    "MONAI UNet 3D, residual": (_MONAI.model, (2, 1, 96, 96, 96)),
    "nnU-Net 3D, residual encoder": (
        lambda: _nnunet("ResidualEncoderUNet", _WIDTHS, 3, (1, 3, 4, 6, 6, 6)),
        (1, 1, 128, 128, 128),
    ),
    "UNet++, ResNet-34": (lambda: _smp("UnetPlusPlus", "resnet34"), (8, 3, 512, 512)),
    "Unet, MobileNetV2": (lambda: _smp("Unet", "mobilenet_v2"), (8, 3, 512, 512)),
    "PSPNet, imported": (lambda: _smp("PSPNet", "resnet34"), (8, 3, 480, 480)),
    "UNet of width 16": (
        lambda: randomise(ClassicUNet(1, 2, 16), torch.rand(1, 1, 64, 64)),
        (1, 1, 768, 768),
    ),
    "YOLOv8m with masks": (lambda: _yolo("yolov8m-seg"), (8, 3, 640, 640)),
}
"""More kinds, each with the shape of its input."""


def chosen(parts: Sequence[str], names: Iterable[str] = SUITE) -> list[str]:
    """The networks that have one of these in their names, or all."""
    return [name for name in names if any(part in name for part in parts or [""])]
