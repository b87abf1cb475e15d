"""What `trtdsl predict --save` writes for other tools: YOLO's text, COCO's JSON and label PNGs."""

import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtdsl.cli.protection import Inputs
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.files import read_file, write_file
from trtdsl.vision import Detections
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import name_of

_BOXES = ("detect", "segment", "pose", "obb")
_TASKS = {"yolo": _BOXES, "coco": _BOXES, "masks": ("semantic", "segment")}
_INFO = {"info": {"description": "trtdsl predict"}}


class LabelFiles:
    def __init__(self, kinds: Sequence[str], output: Path, recipe: Recipe, inputs: Inputs) -> None:
        for kind in kinds:
            check_choice("--save", kind, _TASKS)
            if recipe.task not in _TASKS[kind]:
                raise TrtDslError(
                    f"--save {kind} is for the tasks {', '.join(_TASKS[kind])}, and this model's "
                    f"is {recipe.task}. Leave it out."
                )
        self.kinds, self._output, self._recipe, self._inputs = kinds, output, recipe, inputs
        self._images: dict[Path, tuple[dict[str, Any], list[dict[str, Any]]]] = {}
        if "coco" in kinds:
            inputs.check(path := output / "coco.json")
            start = json.dumps(_INFO)[:-1].encode()
            if os.path.exists(path) and read_file(path, len(start)) != start:
                raise TrtDslError(
                    f"{path} exists, and is no earlier result. Give another --output."
                )

    def add(self, result: Detections, image: Path, stem: Path, checksum: int | None) -> int | None:
        """Takes and returns the checksum of YOLO's text, so a corrected one is never replaced."""
        name = stem.relative_to(self._output)
        is_own = stem.name == image.name
        if "yolo" in self.kinds:
            path = self._output / "labels" / f"{name.with_suffix('') if is_own else name}.txt"
            self._inputs.check(path)
            if os.path.exists(path) and zlib.crc32(read_file(path)) != checksum:
                raise TrtDslError(
                    f"{path} exists, and is no earlier result of this image. Give another --output."
                )
            write_file(path, text := result.to_yolo().encode())
            checksum = zlib.crc32(text)
        if "coco" in self.kinds:
            (height, width, _), file = result.image.shape, name if is_own else image
            about = {"file_name": file.as_posix(), "width": width, "height": height}
            self._images[stem] = about, result.to_coco()
        return checksum

    def finish(self) -> None:
        if "coco" not in self.kinds:
            return
        found = [self._images[stem] for stem in sorted(self._images)]
        entries = [x | {"image_id": n} for n, (_, items) in enumerate(found, 1) for x in items]
        names = (name_of(label, self._recipe.names) for label in range(self._recipe.classes))
        content = {
            "images": [{"id": n} | about for n, (about, _) in enumerate(found, 1)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
            "annotations": [{"id": n} | entry for n, entry in enumerate(entries, 1)],
        }
        write_file(self._output / "coco.json", json.dumps({**_INFO, **content}).encode())
