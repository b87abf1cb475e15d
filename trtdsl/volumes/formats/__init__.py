"""Reading each format by the ending of its files."""

import importlib
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, TrtDslWarning, listing
from trtdsl.files import read_file
from trtdsl.optional import is_installed, pip_install
from trtdsl.vision.images import read_labels
from trtdsl.volumes.volume import Volume

_FORMATS = {
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".nrrd", ".mha", ".gipl"), "itk"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiff"),
    ".npy": "npy",
    **dict.fromkeys((".png", ".bmp", ".jpg", ".jpeg"), "picture"),
}
_NEEDS = {"nifti": "nibabel", "itk": "SimpleITK"}


def split_name(path: Path) -> tuple[str, str]:
    """The name, and the ending as it is spelt. That is empty if it is of no format here."""
    size = next((len(ending) for ending in _FORMATS if path.name.lower().endswith(ending)), 0)
    return path.name[: len(path.name) - size], path.name[len(path.name) - size :]


def result_ending(path: Path, is_mask: bool = True) -> str:
    ending = split_name(path)[1].lower()
    return ending if _FORMATS.get(ending) != "picture" else ".png" if is_mask else ".tif"


def is_scientific(path: Path) -> bool:
    """Whether no photo could hold the file's values."""
    if (kind := _FORMATS.get(split_name(path)[1].lower(), "picture")) == "tiff":
        return not importlib.import_module(f"{__name__}.tiff").is_photo(path)
    return kind != "picture"


def read_volume(path: Path, ras: bool = False) -> Volume:
    """With `ras`, a medical image is turned to that orientation, and its results back."""
    if not (kind := _FORMATS.get(split_name(path)[1].lower())):
        raise TrtDslError(f"{path} ends in none of {listing(list(_FORMATS), 20)}. Convert it.")
    read_file(path, 0)
    if kind in _NEEDS and not is_installed(_NEEDS[kind]):
        raise TrtDslError(f"Reading {path} needs {_NEEDS[kind]}: {pip_install(_NEEDS[kind])}")
    reader = importlib.import_module(f"{__name__}.{kind}").read
    try:
        volume: Volume = reader(path, ras) if kind in ("nifti", "itk") else reader(path)
    except (TrtDslError, TrtDslWarning):
        raise
    except Exception as error:  # the libraries raise many types
        raise TrtDslError(
            f"{path} can't be read ({' '.join(str(error).split()) or type(error).__name__}). Copy "
            "it again, or convert it."
        ) from None
    if volume.values.dtype.kind not in "biuf":
        raise TrtDslError(f"{path} holds {volume.values.dtype}. Convert it to real numbers.")
    return volume


def read_mask(path: Path, ras: bool = False) -> Array:
    """Its class numbers, which in a picture may be a palette's indices."""
    if _FORMATS.get(split_name(path)[1].lower()) == "picture":
        return read_labels(path)
    values = read_volume(path, ras).values
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise TrtDslError(f"{path} has fractions. Save it with class numbers.")
    return values


def as_float32(values: np.typing.ArrayLike) -> np.typing.NDArray[np.float32]:
    """Contiguous. One NaN would spread over a whole tile, so is refused."""
    with np.errstate(over="ignore"):
        result = np.ascontiguousarray(values, np.float32)
    if np.asarray(values).dtype.kind == "f" and (count := result.size - np.isfinite(result).sum()):
        raise TrtDslError(f"{count:,} of the values are NaN or infinite. Replace them.")
    return result
