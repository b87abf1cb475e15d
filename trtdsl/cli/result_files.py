"""The files that `trtdsl predict` writes for an image, and knowing them again."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from trtdsl.cli.label_files import LabelFiles
from trtdsl.cli.protection import Inputs
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file, replacing, write_file
from trtdsl.vision import Detections, Picture, Segmentation
from trtdsl.vision.results import Result

_ENDING = re.compile(r"\.((result|mask)\.png|json)$")
_START = re.compile(
    rb'\{"image": ".*?", "width": \d+, "height": \d+, "(page|classes|objects|result)"'
)


def is_result(path: Path) -> bool:
    """Whether an earlier run wrote it, which the JSON beside it tells."""
    name, count = _ENDING.subn(".json", path.name)
    with suppress(TrtDslError):
        return bool(count and _START.match(read_file(path.with_name(name), 1 << 15)))
    return False


def _earlier_checksum(record: Path) -> int | None:
    found = record.exists() and re.search(rb'"yolo_crc32": (\d+)\}$', read_file(record)[-32:])
    return int(found[1]) if found else None


def write_result(
    result: Result,
    image: Path,
    stem: Path,
    inputs: Inputs,
    labels: LabelFiles,
    page: int | None = None,
) -> str:
    """Returns a line about it."""
    pictures = {Path(f"{stem}.result.png"): result.draw()}
    if isinstance(result, Segmentation) or (
        isinstance(result, Detections) and "masks" in labels.kinds
    ):
        pictures[Path(f"{stem}.mask.png")] = result.label_image()
    for path in (record := Path(f"{stem}.json"), *pictures):
        inputs.check(path)
        if (target := Path(os.path.realpath(path))).exists() and not is_result(target):
            raise TrtDslError(f"{path} exists, and is no earlier result. Give another --output.")
    height, width, _ = result.image.shape
    about = {"image": str(image), "width": width, "height": height}
    data = result.to_dict()
    if isinstance(result, Detections):
        checksum = labels.add(result, image, stem, _earlier_checksum(record))
        data |= {} if checksum is None else {"yolo_crc32": checksum}
    # First, so that what an interrupted run leaves is known as a result.
    write_file(record, json.dumps(about | ({"page": page} if page else {}) | data).encode())
    for path, picture in pictures.items():
        with replacing(path) as draft:
            picture.save(draft, "PNG", compress_level=1)
    if isinstance(result, Detections):
        found = [f"{count} {name}" for name, count in Counter(item.name for item in result).items()]
    elif isinstance(result, Picture):
        found = ["a new image"]
    else:
        found = [
            f"{item['name']} {item.get('share', item.get('score')):.0%}" for item in data["classes"]
        ]
    return f"{', '.join(found[:8]) or 'nothing found'} -> {stem}.result.png"
