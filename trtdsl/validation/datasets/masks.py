"""Masks in image files, whose values or palette indices are the classes."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.validation.datasets.dataset import Dataset, Sample
from trtdsl.validation.datasets.folders import finder
from trtdsl.vision.images import read_labels

IGNORED = -1
_WHITE = 255
_ENDINGS = (".png", ".tif", ".tiff", ".gif", ".bmp", ".pgm", ".webp", ".jpg", ".jpeg")


def mask_dataset(places: Mapping[Path, Path], classes: int, ignore: int | None) -> Dataset | None:
    """`places` has the folder of each image's mask. None if there is no mask in any of them."""
    find = finder(_ENDINGS)
    files = {image: find(folder, _stems(image, folder)) for image, folder in places.items()}
    masks = {image: file for image, file in files.items() if file}
    if not masks:
        return None
    data = Dataset([])
    values = {int(value): file for file in masks.values() for value in np.unique(read_labels(file))}
    meanings = _meanings(values, classes, ignore, data.notes)
    data.samples = [Sample(k, functools.partial(_mask, v, meanings)) for k, v in masks.items()]
    if bare := sorted(files.keys() - masks.keys() - set(masks.values())):
        data.notes.append(f"Images with no mask are left out: {len(bare)}, such as {bare[0].name}.")
    return data


def _stems(image: Path, folder: Path) -> list[str]:
    marked = [f"{image.stem}_mask", f"{image.name}.mask"]
    return marked if folder == image.parent else [image.stem, image.name, *marked]


def _meanings(
    values: Mapping[int, Path], classes: int, ignore: int | None, notes: list[str]
) -> dict[int, int]:
    """The values that stand for something else. The whole data set decides, not each mask."""
    meanings = {} if ignore is None else {ignore: IGNORED}
    if _WHITE in values and ignore != _WHITE and classes <= _WHITE:
        if classes == 2 and values.keys() - {ignore} <= {0, _WHITE}:
            meanings[_WHITE] = 1
            notes.append("The masks are of 0 and 255, so 255 is taken for class 1.")
        elif ignore is None:
            meanings[_WHITE] = IGNORED
            notes.append("Pixels labelled 255 are ignored.")
    if wrong := [value for value in values if not 0 <= value < classes and value not in meanings]:
        raise TrtDslError(
            f"{values[wrong[0]]} has the value {wrong[0]}, but the model's classes are 0 to "
            f"{classes - 1}. Save the masks as PNGs of class numbers, or give --ignore {wrong[0]}."
        )
    return meanings


def _mask(file: Path, meanings: Mapping[int, int], height: int, width: int) -> Array:
    values = read_labels(file)
    if values.shape != (height, width):
        raise TrtDslError(
            f"{file} is {values.shape[0]}x{values.shape[1]}, but its image is {height}x{width}. "
            "Resize the mask, by the nearest neighbour."
        )
    mask = values.astype(np.int32)
    for value, meaning in meanings.items():
        mask[values == value] = meaning
    return mask
