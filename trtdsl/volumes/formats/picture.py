"""PNG, BMP and JPEG, with the pixels as they are stored."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.vision.depth import has_deep_colours
from trtdsl.volumes.formats import tiff
from trtdsl.volumes.volume import Volume

_ORIENTATION = int(ExifTags.Base.Orientation)


def read(path: Path) -> Volume:
    with Image.open(path) as image:
        if has_deep_colours(image):
            raise TrtDslError(f"{path} has 16-bit colours, which need a TIFF. Convert it.")
        values = np.array(image.convert("RGB") if image.mode == "P" else image)
        orientation, dpi = image.getexif().get(_ORIENTATION), image.info.get("dpi")

    def encode(values: Array, axes: str) -> bytes:
        if values.dtype.kind == "f":
            tags = [(_ORIENTATION, "H", 1, orientation, False)] if orientation else []
            return tiff.encode(values, axes, {"extratags": tags, "resolution": dpi})
        exif, file = Image.Exif(), io.BytesIO()
        exif.update({_ORIENTATION: orientation} if orientation else {})
        Image.fromarray(values).save(file, "PNG", compress_level=1, dpi=dpi, exif=exif or None)
        return file.getvalue()

    return Volume(values, "yxc"[: values.ndim], encode)
