"""NRRD, MetaImage and GIPL, with x first as in NIfTI."""

import importlib
import tempfile
from pathlib import Path

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.volumes.volume import Volume, check_size

sitk = importlib.import_module("SimpleITK")


def read(path: Path, ras: bool) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size(path, reader.GetSize())
    if reader.GetDimension() > 3:
        raise TrtDslError(f"{path} has over three dimensions. Save each channel by itself.")
    image, back = reader.Execute(), None
    if ras and image.GetDimension() == 3:
        back = sitk.DICOMOrientImageFilter_GetOrientationFromDirectionCosines(image.GetDirection())
        image = sitk.DICOMOrient(image, "RAS")

    def encode(result: Array, axes: str) -> bytes:
        ordered = np.moveaxis(result, axes.index("c"), 0) if "c" in axes else result
        made = sitk.GetImageFromArray(ordered.T, isVector="c" in axes)
        made.CopyInformation(image)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, f"result{path.suffix.lower()}")
            sitk.WriteImage(sitk.DICOMOrient(made, back) if back else made, str(file), True, 1)
            return file.read_bytes()

    values, axes = sitk.GetArrayFromImage(image).T, "xyz"[: image.GetDimension()]
    if values.ndim > len(axes):
        values, axes = np.moveaxis(values, 0, -1), f"{axes}c"
    return Volume(values, axes, encode, image.GetSpacing())
