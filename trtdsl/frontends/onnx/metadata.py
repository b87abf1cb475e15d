"""What an exporter notes in a file, so that a Predictor knows the task and the names."""

from typing import Any

from trtdsl.frontends.onnx.file import OnnxFile
from trtdsl.program.ultralytics import metadata_from


def metadata_of(file: OnnxFile) -> dict[str, Any]:
    notes = {entry.key: entry.value for entry in file.model.metadata_props}
    return metadata_from(notes, file.path) if notes.get("author") == "Ultralytics" else {}
