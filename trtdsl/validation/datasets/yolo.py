"""YOLO's text labels: a line for each object, as a box or a polygon, from 0 to 1."""

import functools
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from trtdsl.errors import TrtDslError
from trtdsl.files import read_text
from trtdsl.validation.datasets.dataset import Classes, Dataset, Instance, Sample
from trtdsl.validation.datasets.folders import finder

_SLACK = 0.01
"""How far past the image's edge a tool's rounding may put a point."""


def yolo_dataset(
    places: Mapping[Path, Path], names: Sequence[str], source: Path, classes: Classes, extra: int
) -> Dataset | None:
    """`places` has the folder of each image's label. None if there is no label in any of them.

    `extra` is how many numbers a pose model's keypoints add to a line.
    """
    find = finder([".txt"])
    files = {image: find(folder, [image.stem]) for image, folder in places.items()}
    if not any(files.values()):
        return None
    data = Dataset([], is_yolo=True)
    labels = {n: n for n in range(classes.count)}
    if names:
        labels = classes.match(names, source, data.notes)
        data.names = classes.names_from(names, labels)
    read = functools.partial(_instances, labels, extra)
    data.samples = [Sample(image, functools.partial(read, file)) for image, file in files.items()]
    kinds = {item.outline is not None for file in files.values() for item in read(file, 1, 1)}
    data.has_outlines = kinds == {True}
    if bare := [image for image, file in files.items() if not file]:
        data.notes.append(
            f"Images with no label file count as empty: {len(bare)}, such as {bare[0].name}."
        )
    return data


def _instances(
    labels: Mapping[int, int], extra: int, file: Path | None, height: int, width: int
) -> list[Instance]:
    """A line that is there twice counts once."""
    found = {}
    for number, line in enumerate(read_text(file).splitlines() if file else (), 1):
        if words := line.split():
            try:
                row = tuple(map(_number, words))
                found[row] = _instance(row, labels, extra, (width, height))
            except ValueError as error:
                raise TrtDslError(f"{file}, line {number}: {error}. Mend the line.") from None
    return list(found.values())


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(
            f"{word!r} is no number. Numbers have a decimal point, and spaces between them"
        ) from None


def _instance(
    row: Sequence[float], labels: Mapping[int, int], extra: int, size: tuple[int, int]
) -> Instance:
    is_box = len(row) in (5, 5 + extra)
    if not is_box and (extra or len(row) < 7 or len(row) % 2 == 0):
        rest = f"{extra} numbers for the keypoints" if extra else "or three or more points"
        raise ValueError(
            f"there are {len(row)} numbers, not a class and then x, y, width and height, {rest}"
        )
    if row[0] not in labels:
        raise ValueError(f"the class {row[0]:g} isn't one of 0 to {len(labels) - 1}")
    values = row[1:5] if is_box else row[1:]
    for value in values:
        if not -_SLACK <= value <= 1 + _SLACK:
            raise ValueError(f"{value:g} isn't from 0 to 1, as a share of the image's size")
    label = labels[int(row[0])]
    if is_box:
        x, y, width, height = map(operator.mul, values, size * 2)
        return Instance(label, [x - width / 2, y - height / 2, width, height])
    points = np.reshape(values, (-1, 2)) * size
    return Instance(label, [*points.min(0), *np.ptp(points, 0)], [points.ravel().tolist()])
