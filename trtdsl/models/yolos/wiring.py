"""How a YOLO's top-level modules are connected.

A pickled model says so. A state dict has only gaps in its numbering, but the stock layouts are
regular enough for those to tell.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from trtdsl.errors import TrtDslError
from trtdsl.models import saved
from trtdsl.models.yolos.blocks import kind_of
from trtdsl.models.yolos.conv import CONVS, Hints
from trtdsl.weights import Weights

UPSAMPLERS = ("Upsample", "ConvTranspose2d")
_OF_RICHER_LAYOUTS = re.compile(r"\d+\.(cv5|attn|enc_output)\.")
_STRIDES = {"ADown": 2, "AConv": 2, "Focus": 2, "HGStem": 4}
_STRIDED_PARTS = {"ResNetBlock": "cv2", "ResNetLayer": "layer", "SCDown": "cv2"}


@dataclass(frozen=True)
class Row:
    index: int
    w: Weights
    kind: str
    sources: list[int]
    scale: int
    """How many pixels of the image one of its outputs spans."""
    hints: Hints


def needs_its_modules(w: Weights) -> bool:
    """Whether it is a bare state dict of YOLOv9, v10, YOLO-World or RT-DETR."""
    return w.module is None and any(map(_OF_RICHER_LAYOUTS.match, w))


def read_wiring(w: Weights, act: saved.Activation) -> list[Row]:
    if needs_its_modules(w):
        raise TrtDslError(
            "A state dict of YOLOv9, YOLOv10, YOLO-World or RT-DETR doesn't tell its wiring. Give "
            "the checkpoint that training wrote, which records it."
        )
    head = w / w.children()[-1]
    levels = max(len((head / name).children()) for name in ("m", "cv2", "one2one_cv2"))
    is_26 = levels > 0 and "anchors" not in head and "dfl.conv.weight" not in head
    # A classifier keeps PyTorch's epsilon, except in YOLOv5, where it has a detector's backbone.
    body_eps = 1e-3 if levels or kind_of(w / 2) == "C3" else 1e-5
    rows: list[Row] = []
    for index in range(int(w.children()[-1]) + 1):
        part = w / index
        kind = kind_of(part) if part.module or len(part) else _missing_kind(w, rows)
        if part.module:
            given = part.module.attributes.get("f", -1)
            given = given if isinstance(given, list) else [given]
            sources = [n if n >= 0 else index + n for n in given]
        else:
            sources = _stock_sources(rows, kind, levels if kind == "Detect" else 0, part)
        scale = rows[sources[-1 if kind == "CBFuse" else 0]].scale if rows else 1
        stride, in_neck = _stride(part, kind), any(row.kind in UPSAMPLERS for row in rows)
        hints = Hints(act, stride, in_neck, scale, is_26, 1e-5 if kind == "Classify" else body_eps)
        scale = scale // 2 if kind in UPSAMPLERS else scale * stride
        rows.append(Row(index, part, kind, sources, scale, hints))
    return rows


def _stride(w: Weights, kind: str) -> int:
    if w.module and kind in ("Sequential", *_STRIDED_PARTS):
        names = w.children() if kind == "Sequential" else [_STRIDED_PARTS[kind]]
        return math.prod(_stride(w / name, kind_of(w / name)) for name in names)
    if kind == "MaxPool2d":
        return int(np.ravel(saved.settings(w, stride=2)["stride"])[0])
    if kind not in CONVS:
        return _STRIDES.get(kind, 1)
    if "conv.weight" not in w and w.module:
        return _stride(w / "conv1", "Conv")
    default = 2 if w["conv.weight"].shape[-1] > 1 else 1
    return int(saved.settings(w / "conv", stride=[default])["stride"][0])


def _missing_kind(w: Weights, rows: list[Row]) -> str:
    """Two modules in a row without keys are an upsampling and a concat. One is a concat."""
    return "Concat" if len(w / (len(rows) + 1)) else "Upsample"


def _stock_sources(rows: list[Row], kind: str, levels: int, w: Weights) -> list[int]:
    if levels:
        latest = {row.scale: row.index for row in rows}
        sources = [latest[scale] for scale in sorted(latest)[-levels:]]
        if sources != sorted(sources):  # with no way down, nothing tells where the neck starts
            raise _unknown_wiring(w)
        return sources
    if kind != "Concat":
        return [len(rows) - 1]
    ups = [row for row in rows if row.kind == "Upsample"]
    if rows[-1].kind == "Upsample":  # on the way up, join the backbone's last map of this size
        candidates = rows[: ups[0].index]
    else:  # on the way down, join what was upsampled from this size
        candidates = [rows[row.index - 1] for row in ups]
    if not (same := [row.index for row in candidates if row.scale == rows[-1].scale]):
        raise _unknown_wiring(w)
    return [len(rows) - 1, same[-1]]


def _unknown_wiring(w: Weights) -> TrtDslError:
    return TrtDslError(
        f"Module {w.prefix} of this state dict fits no stock YOLO, so its wiring is unknown. "
        "Give the checkpoint that training wrote, which records it."
    )
