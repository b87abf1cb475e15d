"""The files that `trtdsl predict` writes for an image, and knowing them again."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from trtdsl.cli.protection import Inputs
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file, replacing, write_file
from trtdsl.vision import Detections, Picture, Segmentation
from trtdsl.vision.reading import Result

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


def write_result(
    result: Result, image: Path, stem: Path, inputs: Inputs, page: int | None = None
) -> str:
    """Returns a line about it."""
    from PIL import Image

    pictures = {Path(f"{stem}.result.png"): result.draw()}
    if isinstance(result, Segmentation):
        mask = result.mask.astype("uint16") if result.mask.itemsize > 1 else result.mask
        pictures[Path(f"{stem}.mask.png")] = Image.fromarray(mask)
    for path in (record := Path(f"{stem}.json"), *pictures):
        inputs.check(path)
        if (target := Path(os.path.realpath(path))).exists() and not is_result(target):
            raise TrtDslError(f"{path} exists, and is no earlier result. Give another --output.")
    height, width, _ = result.image.shape
    about = {"image": str(image), "width": width, "height": height}
    data = result.to_dict()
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
