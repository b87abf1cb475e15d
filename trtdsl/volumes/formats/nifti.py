"""NIfTI-1 and NIfTI-2. A result gets its input's header."""

import gzip
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from trtdsl.arrays import Array
from trtdsl.volumes.volume import Volume, check_size

_MILLIMETRES = {1: 1e3, 3: 1e-3}
"""By the header's code for metres and for microns."""
_library: Any = nibabel


def read(path: Path, ras: bool) -> Volume:
    image, turns = _library.load(path, mmap=False), _library.orientations
    check_size(path, image.shape)
    values, kind, original = np.asarray(image.dataobj), type(image), image.header
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    spacing, back = np.abs(original.get_zooms()[:3]), None
    if ras and values.ndim > 2:
        turn = turns.io_orientation(image.affine)
        back = turns.ornt_transform(turns.axcodes2ornt("RAS"), turn)
        values, spacing = turns.apply_orientation(values, turn), spacing[np.argsort(turn[:, 0])]

    def encode(result: Array, axes: str) -> bytes:
        header = original.copy()
        header.set_data_dtype(result.dtype)
        header.set_intent("none")
        header["cal_min"] = header["cal_max"] = 0
        header.extensions.clear()
        if "c" in axes:
            result = np.moveaxis(result, axes.index("c"), -1)
            result = result[:, :, None] if result.ndim == 3 else result
        result = result if back is None else turns.apply_orientation(result, back)
        content: bytes = kind(result, None, header).to_bytes()
        return gzip.compress(content, 1, mtime=0) if path.suffix.lower() == ".gz" else content

    unit = _MILLIMETRES.get(original["xyzt_units"] & 7, 1.0)
    axes = "xyz"[: values.ndim].ljust(values.ndim, "?")
    return Volume(values, axes, encode, tuple(map(float, spacing)), unit)
