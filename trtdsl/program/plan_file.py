"""Reading a plan from a file, and telling when a file is something else."""

import json
from typing import Any

from trtdsl.backend.release import NAMES, kind_of
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_file
from trtdsl.program.ultralytics import metadata_from

_SIZE_FIELD = slice(16, 24)
_LEAST_SIZE = 64


def read_plan(path: PathLike) -> tuple[bytes, dict[str, Any]]:
    """The plan, and the notes that Ultralytics puts before it, with a Predictor's keys added."""
    plan, notes = read_file(path), {}
    if plan[4:5] == b"{":
        end = 4 + int.from_bytes(plan[:4], "little")
        try:
            plan, notes = plan[end:], json.loads(plan[4:end])
        except (ValueError, RecursionError):
            plan = b""
    if plan[1:4] != b"trt":
        raise TrtDslError(
            f"{path} is not a TensorRT engine. To make one from a checkpoint, use `trtdsl build`."
        )
    if len(plan) < max(int.from_bytes(plan[_SIZE_FIELD], "little"), _LEAST_SIZE):
        raise TrtDslError(f"{path} is cut off after {len(plan):,} bytes. Copy it again.")
    if not (facts := metadata_from(notes, path)):
        return plan, notes
    notes.pop("head", None)  # the name of its class
    return plan, notes | facts | {"names": notes["names"]}


def written_by(plan: bytes) -> str:
    """The release that a plan's header names. Before TensorRT 10 it names none."""
    if kind_of(plan) == "classic" and plan[24] < 10:
        return ""
    return f"{NAMES[kind_of(plan)]} {'.'.join(map(str, plan[24:28]))}"


def is_plan(path: PathLike) -> bool:
    head = read_file(path, 8)
    return head[1:4] == b"trt" or head[4:6] == b'{"'
