"""NumPy's files."""

import io
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.volumes.volume import Volume, check_size


def read(path: Path) -> Volume:
    values = np.lib.format.open_memmap(path, "r")
    check_size(path, values.shape)
    return Volume(np.array(values), "?" * values.ndim, _encode)


def _encode(values: Array, axes: str) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()
