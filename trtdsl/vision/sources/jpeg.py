"""Decoding JPEG files on the GPU, with nvImageCodec."""

import functools
import importlib
import io
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from trtdsl.files import read_file
from trtdsl.optional import is_installed
from trtdsl.runtime.cuda import find_gpu
from trtdsl.runtime.exchange import take_device
from trtdsl.vision.images import MAX_PIXELS, read_image
from trtdsl.vision.layouts import Layout
from trtdsl.vision.original import Original
from trtdsl.vision.sources.frame import Frame

_ORIENTATION = 0x0112


class Jpeg(NamedTuple):
    content: bytes
    layout: Layout
    image: Original


def open_jpeg(path: Any) -> Jpeg | None:
    """None for what is left to Pillow: other formats, CMYK, and files that are cut off."""
    from PIL import Image

    if not str(path).lower().endswith((".jpg", ".jpeg")):
        return None
    content = read_file(path)
    with suppress(Exception), Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        is_whole = content.rstrip(b"\0").endswith(b"\xff\xd9")
        if is_whole and image.mode in ("RGB", "L") and image.width * image.height <= MAX_PIXELS:
            code: Any = image.getexif().get(_ORIENTATION)
            layout = Layout("rgb", code if code in range(1, 9) else 1)
            load = functools.partial(read_image, io.BytesIO(content))
            size = layout.size_of((image.height, image.width))
            return Jpeg(content, layout, Original(size, load, os.fspath(path)))
    return None


class Decoder:
    def __init__(self, device: int) -> None:
        codec = importlib.import_module("nvidia.nvimgcodec")
        kinds = codec.BackendKind.HW_GPU_ONLY, codec.BackendKind.HYBRID_CPU_GPU
        self._gpu, self._lock = find_gpu(device), threading.Lock()
        # Chroma is to be interpolated, as libjpeg does.
        self._decoder = codec.Decoder(device, backend_kinds=kinds, options=":fancy_upsampling=1")
        self._params = codec.DecodeParams(apply_exif_orientation=False)

    def frames(self, files: Sequence[Jpeg]) -> list[Frame | None]:
        """None for a file that it can't decode."""
        with self._lock:
            images = self._decoder.decode([each.content for each in files], params=self._params)
        return [
            None
            if image is None
            else Frame(take_device("image", image, "uint8", self._gpu, None), *each[1:])
            for image, each in zip(images, files, strict=True)
        ]


@functools.cache
def decoder_for(device: int | None) -> Decoder | None:
    if device is None or not importlib.util.find_spec("nvidia"):
        return None
    return Decoder(device) if is_installed("nvidia.nvimgcodec") else None
