"""Ultralytics' data.yaml. Its `download` script is never run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import read_text
from trtdsl.names import class_names
from trtdsl.validation.datasets.folders import images_in


@dataclass(frozen=True)
class DataYaml:
    images: list[Path]
    names: list[str]
    masks_dir: str | None


def read_yaml(path: Path, split: str) -> DataYaml:
    import yaml

    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise TrtDslError(f"{path} can't be parsed. Mend it: {error}") from None
    entries = content.get(split) if isinstance(content, dict) else None
    entries = entries if isinstance(entries, list) else [entries]
    if not entries or not all(entry and isinstance(entry, str) for entry in entries):
        raise TrtDslError(f"{path} names no images under {split!r}. Add them, or give --split.")
    places = [_locate(entry, content.get("path"), path) for entry in entries]
    images = [image for p in places for image in (images_in(p) if p.is_dir() else _listed(p))]
    names = class_names(path) if "names" in content else []
    masks = content.get("masks_dir")
    return DataYaml(list(dict.fromkeys(images)), names, str(masks) if masks else None)


def _locate(entry: str, root: Any, file: Path) -> Path:
    """`path` is relative to the file, to the folder above it, or to the working directory."""
    here, top = file.absolute().parent, _path(str(root or "."))
    roots = [here / top, here.parent / top, top.absolute()] if top.parts else [here]
    places = [each / _path(entry) for each in roots]
    if entry.startswith("../"):  # as Roboflow writes it for a folder beside the file
        places.append(roots[0] / _path(entry[3:]))
    places = [Path(os.path.normpath(place)) for place in places]
    if not (found := next(filter(os.path.exists, places), None)):
        raise TrtDslError(
            f"{file} names {entry}, but there is no {places[0]}. Mend its `path`, or remove that "
            "line if the images are beside the file. Nothing is downloaded."
        )
    return found


def _listed(file: Path) -> list[Path]:
    images = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if line.strip():
            image = _path(line.strip())
            if not (found := next(filter(os.path.isfile, [file.parent / image, image]), None)):
                raise TrtDslError(f"{file}, line {number}: there is no {image}. Mend the path.")
            images.append(found.absolute())
    if not images:
        raise TrtDslError(f"{file} lists no images. Write a path on each line.")
    return images


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))
