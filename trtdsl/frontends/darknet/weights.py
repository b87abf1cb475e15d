"""Darknet's .weights file: a short header, then float32 numbers with no names and no shapes."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file


def read_weights(path: Path, shapes: Mapping[str, tuple[int, ...]], cfg: Path) -> dict[str, Array]:
    """`shapes` are those that the .cfg calls for, in the file's order."""
    start = read_file(path, 16)
    major, minor = struct.unpack("<2I", start[:8]) if len(start) == 16 else (1000, 0)
    if max(major, minor) >= 1000:
        raise TrtDslError(
            f"{path} has no Darknet header: it starts with {start!r}. If it is a Git LFS pointer "
            "or a web page, download the file itself."
        )
    header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen has grown to 64 bits
    needed, size = sum(map(math.prod, shapes.values())), max(path.stat().st_size - header, 0)
    if size != 4 * needed:
        raise TrtDslError(
            f"{path} holds {size // 4:,} numbers{' and some bytes' * bool(size % 4)}, but {cfg} "
            f"calls for {needed:,}. It is cut off, or it was trained with another .cfg: compare "
            "their classes and filters."
        )
    numbers, tensors = np.frombuffer(read_file(path), "<f4", offset=header), {}
    for key, shape in shapes.items():
        tensor, numbers = np.split(numbers, [math.prod(shape)])
        if not np.isfinite(tensor).all() or (key.endswith("running_var") and tensor.min() < 0):
            raise TrtDslError(
                f"{key!r} in {path} holds NaN, infinity or a negative variance. The file is "
                "damaged, or training diverged. Use an earlier backup."
            )
        tensors[key] = tensor.reshape(shape)
    return tensors
