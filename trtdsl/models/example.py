"""One input with the model's own output for it, and how near a network comes to that."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array, is_numeric, to_numpy
from trtdsl.errors import TrtDslError, listing

MAX_POSITIONS = 128**3

_MAX_BYTES = 2**31
_HOW = "Give example=(x, y), where y = model(x) in eval mode, in FP32 on the CPU."


@dataclass(frozen=True)
class Example:
    x: Array
    ys: list[Array]

    @staticmethod
    def of(given: Any) -> Example:
        """From a pair, or an .npz file with x and then each output."""
        pair = _saved(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TrtDslError(f"An example is an input and an output. {_HOW}")
        xs, ys = (list(_arrays(each)) for each in pair)
        if len(xs) != 1 or not ys or not 3 <= xs[0].ndim <= 5 or not xs[0].size:
            raise TrtDslError(
                f"An example has one input, with a batch and channels, and an output. {_HOW}"
            )
        (x,) = xs
        if (positions := x.size // x.shape[1]) > MAX_POSITIONS:
            raise TrtDslError(
                f"The example has {positions:,} positions, and may have {MAX_POSITIONS:,}. One of "
                "about 64×96 tells as much."
            )
        if ys[0].dtype.kind in "biu":
            raise TrtDslError(f"The example's output is {ys[0].dtype}, as a mask is. {_HOW}")
        if not all(np.isfinite(each).all() for each in (x, *ys)):
            raise TrtDslError(f"The example has NaN or infinity in it. {_HOW}")
        if (x == x.flat[0]).all():
            raise TrtDslError("The example's input is constant. Give a picture, or noise.")
        return Example(x.astype(np.float32), ys)

    @property
    def likely_final(self) -> str:
        """The final activation that the output's range points to."""
        y = self.ys[0]
        if y.ndim > 1 and y.shape[1] > 1:
            for name, shares in (("softmax", y), ("log_softmax", np.exp(np.minimum(y, 1)))):
                if np.allclose(shares.sum(1), 1, atol=1e-3):
                    return name
        if y.min() > 0 and y.max() <= 1:
            return "sigmoid"
        return "tanh" if 0.9 < np.abs(y).max() <= 1 else "identity"


def error(results: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest among the outputs, relative to how much each varies within its channels."""
    errors = [0.0]
    for a, b in zip(results, expected, strict=False):
        if a.shape != b.shape:
            return math.inf
        size = max(_norm(_centred(b)), 0.02 * _norm(b), 1e-30)
        errors.append(_norm(a.astype(np.float64) - b) / size)
    return float(np.nan_to_num(np.max(errors), nan=math.inf, posinf=math.inf))


def unlikeness(a: Array, b: Array, x: Array) -> float:
    """From 0 to 2, whatever the scale, sign and offset. Unlike the error, it shows a partial match.

    Fine detail comes by a UNet's top level, and broad shapes by those below, so each counts.
    What is just the input `x` over again doesn't, or a denoiser would seem to match doing nothing.
    """
    with np.errstate(all="ignore"):
        bands = ([y / _norm(y) for y in _bands(_beyond(each, x))] for each in (a, b))
        gaps = [min(_norm(p - q), _norm(p + q)) for p, q in zip(*bands, strict=True)]
    return float(np.nan_to_num(gaps, nan=2).mean())


def _beyond(y: Array, x: Array) -> Array:
    """What is left of `y` after the mix of `x`'s channels that is nearest to it."""
    y = _centred(y)
    if y.shape != x.shape or not np.isfinite(y).all():
        return y
    rows, columns = (np.moveaxis(each, 1, -1) for each in (_centred(x), y))
    a, b = (each.reshape(-1, x.shape[1]) for each in (rows, columns))
    return np.asarray(np.moveaxis(columns - rows @ np.linalg.lstsq(a, b, rcond=None)[0], -1, 1))


def _bands(x: Array) -> list[Array]:
    fine = broad = x
    for axis in (axis for axis in range(2, x.ndim) if x.shape[axis] >= 12):
        fine = np.diff(fine, axis=axis)
        broad = np.add.reduceat(broad, range(0, x.shape[axis], 4), axis)
    return [fine, x, broad]


def _centred(x: Array) -> Array:
    x = x.astype(np.float64)
    return x - x.mean(tuple(range(2, x.ndim)), keepdims=True) if x.ndim > 2 else x


def _norm(x: Array) -> float:
    return float(np.sqrt(np.square(x, dtype=np.float64).sum()))


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(item)
    elif value is not None:
        if not is_numeric((array := to_numpy(value)).dtype):
            raise TrtDslError(f"An example holds arrays, not a {type(value).__name__}. {_HOW}")
        yield array


def _saved(path: Any) -> tuple[Array, list[Array]]:
    how = "Write it with np.savez(path, x=x, y=y)."
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > _MAX_BYTES:
                raise TrtDslError(f"{path} holds over 2 GiB. Give a smaller example.")
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as problem:
        raise TrtDslError(f"{path} can't be read as an .npz file ({problem}). {how}") from None
    first = next((name for name in arrays if name.lower() in ("x", "input", "arr_0")), None)
    if first is None or len(arrays) < 2:
        raise TrtDslError(f"{path} holds {listing(list(arrays)) or 'nothing'}, not x and y. {how}")
    return arrays.pop(first), list(arrays.values())
