"""What Ultralytics' exporter notes in a file, so that a Predictor knows the task and the names."""

import ast
from typing import Any

from trtdsl.errors import TrtDslError, warn
from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.names import class_names

_TASKS = ("detect", "segment", "pose", "obb", "classify")
_MAX_TEXT, _MAX_SIDE = 2 << 20, 16384


def metadata_of(file: OnnxFile) -> dict[str, Any]:
    notes = {entry.key: entry.value for entry in file.model.metadata_props}
    if notes.get("author") != "Ultralytics" or notes.get("task") not in _TASKS:
        return {}
    if "RTDETR" in f"{notes.get('head')} {notes.get('description')}".replace("-", "").upper():
        return {}  # whose rows are not a YOLO's

    def noted(key: str) -> Any:
        return ast.literal_eval(notes[key][:_MAX_TEXT])

    try:
        names, (height, width) = class_names(noted("names")), map(int, noted("imgsz"))
        facts = {"task": notes["task"], "classes": len(names), "names": names}
        facts |= {"size": [height, width], "stride": int(notes["stride"])}
        if not all(0 < size <= _MAX_SIDE for size in (height, width, int(notes["stride"]))):
            raise ValueError
        if notes["task"] == "pose":
            facts["kpt_shape"] = list(map(int, noted("kpt_shape")))
    except (KeyError, MemoryError, RecursionError, SyntaxError, TrtDslError, TypeError, ValueError):
        warn(f"Ultralytics' notes in {file.path} are damaged, so it has no task or class names.")
        return {}
    if notes["task"] == "classify":
        return facts
    if notes.get("end2end") == "True":  # a trimmed frame may have fewer cells than it keeps rows
        return facts | {"head": "end2end", "fit": "letterbox"}
    return facts | {"head": "cells"}
