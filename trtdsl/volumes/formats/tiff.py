"""TIFF, with the axes and the geometry of ImageJ, OME and GeoTIFF."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.volumes.volume import Volume, check_size

_LETTERS = {"X": "x", "Y": "y", "Z": "z", "C": "c", "S": "c", "T": "t"}
_GEOMETRY_TAGS = (274, 286, 287, 33550, 33922, 34264, 34735, 34736, 34737, 50844)
"""The orientation, the position, and those of GeoTIFF."""
_IMAGEJ_KEYS = ("spacing", "unit", "yunit", "zunit", "finterval", "xorigin", "yorigin", "zorigin")
_OME_KEYS = ("PhysicalSize", "TimeIncrement")
_BIG = 2**32 - 2**25


def is_photo(path: Path) -> bool:
    """A file that can't be read counts as one: the reader of photos says what is wrong with it."""
    with suppress(Exception), tifffile.TiffFile(path) as file:
        page, series = file.pages.first, file.series[0]
        is_plain = page.dtype is not None and page.dtype.name in ("bool", "uint8", "uint16")
        is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        has_bands = is_grey and page.samplesperpixel > 1 and not any(page.extrasamples)
        return is_plain and page.samplesperpixel <= 4 and not has_bands and "C" not in series.axes
    return True


def read(path: Path) -> Volume:
    with tifffile.TiffFile(path) as file:
        first, *rest = [x for x in file.series if not x.keyframe.subfiletype & 0b101] or file.series
        if rest and (file.is_ome or any(each.shape != first.shape for each in rest)):
            raise TrtDslError(f"{path} holds {1 + len(rest)} images. Save each by itself.")
        check_size(path, (1 + len(rest), *first.shape) if rest else first.shape)
        values = np.stack([x.asarray() for x in (first, *rest)]) if rest else first.asarray()
        geometry = _geometry(file, first.keyframe)
    stated = "Q" * bool(rest) + first.axes
    if "Q" in stated and "S" not in stated and first.kind == "shaped":
        stated = "Q" * len(stated)  # an array that was saved as it was, maybe channels last
    if "C" in stated and "S" in stated:
        stated = stated.replace("C", "T")
    axes = "".join(_LETTERS.get(letter, "?") for letter in stated)
    return Volume(values, axes, lambda result, letters: encode(result, letters, geometry))


def encode(values: Array, axes: str, geometry: dict[str, Any]) -> bytes:
    options = dict(geometry)
    kind = {name: options.pop(name, False) for name in ("imagej", "ome")}
    if any(kind.values()) and axes.count("t") < 2:
        order = sorted(range(len(axes)), key=lambda at: "tzcyx".index(axes[at]))
        values, axes = values.transpose(order), "".join(axes[at] for at in order)
        options |= kind | {"metadata": options["metadata"] | {"axes": axes.upper()}}
    elif axes.endswith("c"):
        options["planarconfig"] = "contig"
    tifffile.imwrite(
        file := io.BytesIO(),
        values,
        photometric="minisblack",
        compression=None if options.get("imagej") else "zlib",
        bigtiff=values.nbytes > _BIG and not options.get("imagej"),
        **options,
    )
    return file.getvalue()


def _geometry(file: Any, page: Any) -> dict[str, Any]:
    """As the arguments of `imwrite`."""
    tags = [tag for tag in page.tags.values() if tag.code in _GEOMETRY_TAGS]
    found: dict[str, Any] = {"extratags": [tag.astuple() for tag in tags]}
    resolution = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if all(each and each[1] for each in resolution):
        found |= {"resolution": resolution, "resolutionunit": page.resolutionunit}
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        kept = {key: value for key, value in pixels.items() if key.startswith(_OME_KEYS)}
        found |= {"ome": True, "metadata": kept}
    elif file.is_imagej:
        kept = {key: value for key, value in file.imagej_metadata.items() if key in _IMAGEJ_KEYS}
        found |= {"imagej": True, "metadata": kept}
    return found
