"""What Ultralytics' exporter notes about a model, as the metadata that a Predictor reads."""

import ast
from collections.abc import Mapping
from typing import Any

from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike
from trtdsl.names import class_names

TASKS = ("detect", "segment", "pose", "obb", "classify")
_MAX_TEXT, _MAX_SIDE = 2 << 20, 16384


def metadata_from(notes: Mapping[str, Any], path: PathLike) -> dict[str, Any]:
    """An engine's notes are plain values, and an ONNX file's are those as text."""
    model = f"{notes.get('head')} {notes.get('description')}".replace("-", "").upper()
    if notes.get("task") not in TASKS or "RTDETR" in model:  # whose rows are not a YOLO's
        return {}

    def noted(key: str) -> Any:
        value = notes[key]
        return ast.literal_eval(value[:_MAX_TEXT]) if isinstance(value, str) else value

    try:
        names, (height, width) = class_names(noted("names")), map(int, noted("imgsz"))
        facts = {"task": notes["task"], "classes": len(names), "names": names}
        facts |= {"size": [height, width], "stride": int(notes["stride"])}
        if not all(0 < size <= _MAX_SIDE for size in (height, width, int(notes["stride"]))):
            raise ValueError
        if notes["task"] == "pose":
            facts["kpt_shape"] = list(map(int, noted("kpt_shape")))
        is_end2end = noted("end2end") if "end2end" in notes else "YOLOV10" in model
        has_nms = "args" in notes and dict(noted("args")).get("nms")
    except (
        ArithmeticError,
        KeyError,
        MemoryError,
        RecursionError,
        SyntaxError,
        TrtDslError,
        TypeError,
        ValueError,
    ):
        warn(f"Ultralytics' notes in {path} are damaged, so it has no task or class names.")
        return {}
    if notes["task"] == "classify":
        return facts
    if is_end2end or has_nms:  # a trimmed frame may have fewer cells than it keeps rows
        return facts | {"head": "end2end", "fit": "letterbox"}
    return facts | {"head": "cells"}
