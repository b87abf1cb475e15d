"""Cases: a file for each channel, named as in CASE_0000.nii.gz."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.files import read_json
from trtdsl.graph.spec import show
from trtdsl.volumes.axes import Axes
from trtdsl.volumes.formats import read_volume, split_name
from trtdsl.volumes.nnunet.plans import Plans
from trtdsl.volumes.result import Result
from trtdsl.volumes.volume import Volume

_CHANNEL = re.compile(r"(.+)_(\d{4})")
_FLAT = 999
"""How much deeper than wide nnU-Net takes a 2D image's pixels to be."""


def is_first_channel(path: Path) -> bool:
    return split_name(path)[0].endswith("_0000")


def cases_of(files: Sequence[Path], plans: Plans) -> dict[Path, list[Path]]:
    """By the path without channel and ending. If no file is a first channel, each is a case."""
    usable = [path for path in files if path.name.lower().endswith(plans.ending)] or files
    has_channels = any(map(is_first_channel, usable))
    cases: dict[Path, list[Path]] = {}
    for path in sorted(usable):
        if not has_channels:
            cases.setdefault(path.with_name(split_name(path)[0]), []).append(path)
        elif channel := _CHANNEL.fullmatch(split_name(path)[0]):
            cases.setdefault(path.with_name(channel[1]), []).append(path)
    if others := sorted({*files}.difference(*cases.values())):
        warn(f"Left out, as not CASE_0000{plans.ending}: {listing([x.name for x in others])}.")
    return cases


@dataclass(frozen=True, eq=False)
class Case:
    values: Array
    """(c, z, y, x)."""
    spacing: tuple[float, ...]
    source: Volume
    """That of the first channel."""
    axes: Axes

    @staticmethod
    def read(files: Sequence[Path], plans: Plans) -> "Case":
        wanted = len(plans.normalizations)
        volumes = [read_volume(path, plans.reorients) for path in files]
        axes = [_axes(x, wanted if len(files) == 1 else 1, plans) for x in volumes]
        arrays = [each.arranged(x.values) for each, x in zip(axes, volumes, strict=True)]
        for path, volume, array in zip(files, volumes, arrays, strict=True):
            if array.ndim > 4:
                raise TrtDslError(f"{path} is {show(volume.values.shape)}. Give one volume.")
            is_alike = np.allclose(volume.spacing or 1, volumes[0].spacing or 1)
            if array.shape[1:] != arrays[0].shape[1:] or not is_alike:
                raise TrtDslError(
                    f"{path} has another size or spacing than {files[0]}. Align them."
                )
        if (count := sum(map(len, arrays))) != wanted:
            raise TrtDslError(
                f"The model takes {wanted} channel{'s' * (wanted > 1)}, but there are {count} in "
                f"{listing([path.name for path in files])}. Name a case's files "
                f"CASE_0000{plans.ending}, CASE_0001{plans.ending} and so on."
            )
        values = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        spacing = _spacing(volumes[0], files[0], values.ndim - 1, plans)
        return Case(values if values.ndim == 4 else values[:, None], spacing, volumes[0], axes[0])

    def result(self, labels: Array) -> Result:
        if len(self.axes.letters.replace("c", "")) == 2:
            return Result(labels, self.source, self.axes)
        beside = {} if self.source.spacing else {"spacing": self.spacing}
        return Result(labels[None], self.source, self.axes, beside)


def _spacing_file(path: Path) -> Path:
    """Where a case's spacing is kept, if its format has none."""
    name = split_name(path)[0]
    return path.with_name(f"{name.removesuffix('_0000')}.json")


def _axes(volume: Volume, channels: int, plans: Plans) -> Axes:
    if plans.reader == "Tiff3DIO" and volume.values.ndim == 3 and not volume.spacing:
        return Axes("zyx")  # three or four slices are often saved as colours
    dimensions = 2 if plans.reader == "NaturalImage2DIO" else 3
    return Axes.found(volume.axes, volume.values.shape, channels, dimensions)


def _spacing(volume: Volume, path: Path, dimensions: int, plans: Plans) -> tuple[Any, ...]:
    if dimensions == 2 and len(plans.patch) == 3:
        raise TrtDslError(f"{path} is one image, but the model is 3D. Give a volume.")
    if volume.spacing:
        unit = volume.millimetres if plans.reader.startswith("SimpleITK") else 1
        spacing = [unit * size for size in volume.spacing[::-1]]
    elif dimensions == 2:
        spacing = [1, 1]
    elif (file := _spacing_file(path)).exists():
        if not isinstance(stated := read_json(file).get("spacing"), list):
            raise TrtDslError(f'{file} has no spacing. Write it as in {{"spacing": [3, 1, 1]}}.')
        return tuple(stated)
    else:
        warn(f"There is no {file.name} with the spacing of {path}, so it is taken as 1, 1, 1.")
        spacing = [1, 1, 1]
    return tuple(spacing) if dimensions == 3 else (_FLAT * max(spacing), *spacing)
