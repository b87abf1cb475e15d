"""Masks in image files, whose values or palette indices are the classes."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.runtime.overlap import overlapped
from trtdsl.validation.datasets.dataset import Dataset, Sample
from trtdsl.validation.datasets.folders import finder
from trtdsl.vision.images import read_labels

IGNORED = -1
FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_WHITE = 255
_ENDINGS = (".png", ".tif", ".tiff", ".gif", ".bmp", ".pgm", ".webp", ".jpg", ".jpeg")


def mask_dataset(places: Mapping[Path, Path], classes: int, ignore: int | None) -> Dataset | None:
    """`places` has the folder of each image's mask. None if there is no mask in any of them."""
    find = finder(_ENDINGS)
    files = {Sample(x): find(folder, _stems(x, folder)) for x, folder in places.items()}
    return with_masks(files, read_labels, classes, ignore)


def with_masks(
    files: Mapping[Sample, Path | None],
    read: Callable[[Path], Array],
    classes: int,
    ignore: int | None,
) -> Dataset | None:
    masks = {sample: file for sample, file in files.items() if file}
    if not masks:
        return None
    data = Dataset([])
    found = overlapped(lambda file: (file, _values(read(file))), masks.values(), 4)
    values = {value: file for file, each in found for value in each}
    truth = functools.partial(_mask, read, _meanings(values, classes, ignore, data.notes))
    data.samples = [replace(k, truth=functools.partial(truth, v)) for k, v in masks.items()]
    if bare := sorted({x.image for x in files.keys() - masks.keys()} - set(masks.values())):
        data.notes.append(f"Images with no mask are left out: {len(bare)}, such as {bare[0].name}.")
    return data


def _values(mask: Array) -> list[int]:
    """Those where a run starts, as sorting them all is slow."""
    flat = mask.ravel("K")
    return list(map(int, np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))))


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
            f"{classes - 1}. Save the masks with class numbers, or give --ignore {wrong[0]}."
        )
    return meanings


def _mask(
    read: Callable[[Path], Array], meanings: Mapping[int, int], file: Path, *size: int
) -> Array:
    values = read(file)
    if values.squeeze().shape != tuple(side for side in size if side > 1):
        made, wanted = ("x".join(map(str, shape)) for shape in (values.shape, size))
        raise TrtDslError(
            f"{file} is {made}, but its image is {wanted}. Resize the mask, by the nearest "
            "neighbour."
        )
    values = values.reshape(size)
    mask = values.astype(np.int32)
    for value, meaning in meanings.items():
        mask[values == value] = meaning
    return mask
