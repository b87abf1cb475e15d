"""The scientific files that `trtdsl predict` reads, and those that it writes for them."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtdsl.cli.protection import Inputs
from trtdsl.cli.result_files import is_result
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file, write_file
from trtdsl.vision.images import files_in, has_image_ending
from trtdsl.volumes.formats import split_name
from trtdsl.volumes.result import Result

_START = b'{"volume": '


def volume_files(given: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each file, with the folder for its result. The results of an earlier run don't count."""
    found = {}
    for item in given:
        if not item.is_dir():
            found[item] = output
            continue
        for path in files_in(item):
            is_image = split_name(path)[1] or has_image_ending(path)
            if is_image and not _is_ours(path) and not is_result(path):
                found[path] = output / path.parent.relative_to(item)
    return found


def check_target(target: Path, inputs: Inputs) -> None:
    inputs.check(target, _record(target))
    is_taken = target.exists() or _record(target).exists()
    if is_taken and not _is_ours(Path(os.path.realpath(target))):
        raise TrtDslError(f"{target} exists, and is no earlier result. Give another --output.")


def write_volume(
    result: Result, files: Sequence[Path], target: Path, names: Mapping[int, str]
) -> str:
    """Returns a line about it."""
    content, is_mask = result.encode(), result.values.dtype.kind == "u"
    classes: list[dict[str, Any]] = [
        {"label": n, "name": names.get(n, str(n)), "voxels": k, "share": k / result.values.size}
        for n, k in (result.counts() if is_mask else {}).items()
    ]
    beside = target.with_name(f"{split_name(target)[0]}.json")
    if result.beside and beside.exists() and not _is_ours(target):
        raise TrtDslError(f"{beside} exists, and is no earlier result. Give another --output.")
    about = {"volume": list(map(str, files)), "shape": result.source.values.shape}
    # First, so that what an interrupted run leaves is known as a result.
    write_file(_record(target), json.dumps(about | {"classes": classes}).encode())
    write_file(target, content)
    if result.beside:
        write_file(beside, json.dumps(result.beside).encode())
    found = [f"{item['name']} {item['share']:.1%}" for item in classes]
    return f"{', '.join(found[:8]) or 'a new image'} -> {target}"


def _record(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _is_ours(path: Path) -> bool:
    with suppress(TrtDslError):
        return read_file(_record(path), len(_START)) == _START
    return False
