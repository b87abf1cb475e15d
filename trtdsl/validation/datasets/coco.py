"""COCO's JSON of instances."""

import functools
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.validation.datasets.dataset import Classes, Dataset, Instance, Sample


def coco_dataset(file: Path, folder: Path | None, classes: Classes) -> Dataset:
    """With no `folder`, the images are looked for round the file."""
    content = _content(file)
    with _blaming(f"{file}, in its categories"):
        categories = sorted((item["id"], str(item["name"])) for item in content["categories"])
    places = {key: place for place, (key, _) in enumerate(categories)}
    images: dict[Any, tuple[str, list[int]]] = {}
    for number, item in enumerate(content["images"], 1):
        with _blaming(f"{file}, image {number}"):
            if item["id"] in images:
                raise ValueError(f"another image has its id {item['id']!r} too")
            images[item["id"]] = item["file_name"].replace("\\", "/"), _size(item)
    found: dict[Any, list[Instance]] = {key: [] for key in images}
    for number, item in enumerate(content["annotations"], 1):
        known = f" (id {item['id']})" if isinstance(item, dict) and "id" in item else ""
        with _blaming(f"{file}, annotation {number}{known}"):
            for key, ids in (("image_id", images), ("category_id", places)):
                if item[key] not in ids:
                    raise ValueError(f"its {key} {item[key]!r} isn't listed")
            size = images[item["image_id"]][1]
            found[item["image_id"]].append(_instance(item, places[item["category_id"]], size))

    data, names = Dataset([]), [name for _, name in categories]
    every = [item for items in found.values() for item in items]
    labels = classes.match(names, file, data.notes, {item.label for item in every})
    data.names = classes.names_from(names, labels)
    data.has_outlines = all(item.outline for item in every)
    folder = _folder(file, folder, [name for name, _ in images.values()])
    for key, (name, size) in images.items():
        items = [item._replace(label=labels[item.label]) for item in found.pop(key)]
        truth = functools.partial(_checked, items, size, f"{file} gives {name}")
        data.samples.append(Sample(folder / name, truth))
    return data


def _content(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_file(file))
    except (ValueError, RecursionError) as error:
        raise TrtDslError(f"{file} is not valid JSON ({error}). Mend or restore it.") from None
    keys = ("images", "annotations", "categories")
    is_coco = isinstance(content, dict) and all(isinstance(content.get(k), list) for k in keys)
    if not is_coco or not content["images"]:
        raise TrtDslError(
            f"{file} must list images, annotations and categories. Export it in COCO's format."
        )
    return dict(content)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise TrtDslError(f"{place}: {error} is missing. Add it.") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise TrtDslError(f"{place}: {error}. Mend it.") from None


def _size(image: dict[str, Any]) -> list[int]:
    size = [image["height"], image["width"]]
    try:
        return list(map(int, size))
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"its height and width, {size}, aren't numbers") from None


def _instance(item: dict[str, Any], label: int, size: list[int]) -> Instance:
    box = [float(value) for value in item["bbox"]]
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise ValueError(f"its bbox {item['bbox']} isn't left, top, width and height")
    outline = item.get("segmentation") or []
    if isinstance(outline, dict):
        counts = outline["counts"]
        is_whole = isinstance(counts, str) or (min(counts) >= 0 and sum(counts) == math.prod(size))
        if outline["size"] != size or not is_whole:
            raise ValueError("its run lengths aren't of its image's size")
    else:
        outline = [[float(value) for value in points] for points in outline if len(points) >= 6]
        if not all(abs(value) < 1e6 for points in outline for value in points):
            raise ValueError("a point of its segmentation is far outside the image")
    return Instance(label, box, outline or None, bool(int(item.get("iscrowd") or 0)))


def _folder(file: Path, given: Path | None, names: list[str]) -> Path:
    """COCO itself keeps the images of annotations/instances_val2017.json in val2017."""
    here, split = file.absolute().parent, file.stem.rpartition("_")[2]
    roots = [given] if given else [here, here.parent]
    folders = [root / sub for root in roots for sub in (".", split, f"images/{split}", "images")]
    folders += [here / "data", Path()] if not given else []
    folder = next((each for each in folders if (each / names[0]).is_file()), folders[0])
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise TrtDslError(
            f"{len(missing)} of the {len(names)} images of {file} aren't in {folder}, such as "
            f"{missing[0]}. Give their folder as the data, and the JSON with --labels."
        )
    return folder


def _checked(
    items: list[Instance], size: list[int], source: str, height: int, width: int
) -> list[Instance]:
    if size != [height, width]:
        raise TrtDslError(
            f"{source} a height and width of {size[0]}x{size[1]}, but upright it is "
            f"{height}x{width}. Export the labels for the images as they are now."
        )
    return items
