"""Decoding JPEG files on the GPU, with nvImageCodec."""

import functools
import importlib
import io
import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from trtdsl.files import read_file
from trtdsl.optional import is_installed
from trtdsl.runtime.cuda import LEGACY_STREAM, call, find_gpu
from trtdsl.runtime.exchange import take_device
from trtdsl.runtime.streams import new_stream
from trtdsl.vision.images import MAX_PIXELS, read_image
from trtdsl.vision.layouts import Layout
from trtdsl.vision.original import Original
from trtdsl.vision.sources.frame import Frame

_SAMPLINGS = [[(1, 1)], *([luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2)])]
"""Grey, 4:4:4, 4:2:2 and 4:2:0. nvJPEG shuffles the blocks of a grey file with other factors."""


class Jpeg(NamedTuple):
    content: bytes
    layout: Layout
    image: Original


def open_jpeg(path: Any) -> Jpeg | None:
    """None for what is left to Pillow: other formats, rare codings, and files that it refuses."""
    from PIL import ExifTags, Image

    if not str(path).lower().endswith((".jpg", ".jpeg")):
        return None
    with (
        suppress(Exception),
        Image.open(io.BytesIO(content := read_file(path)), formats=["JPEG"]) as image,
    ):
        is_whole = content.rstrip(b"\0").endswith(b"\xff\xd9")
        components: Any = getattr(image, "layer", ())
        is_usual = [each[1:3] for each in components] in _SAMPLINGS and components[0][0] < 2
        is_usual = is_usual and image.info.get("adobe_transform", 1) == 1
        if is_whole and is_usual and image.width * image.height <= MAX_PIXELS:
            code: Any = image.getexif().get(ExifTags.Base.Orientation)
            layout = Layout("rgb", code if code in range(1, 9) else 1)
            load = functools.partial(read_image, io.BytesIO(content))
            size = layout.size_of((image.height, image.width))
            return Jpeg(content, layout, Original(size, load, os.fspath(path)))
    return None


class Decoder:
    def __init__(self, device: int) -> None:
        codec = importlib.import_module("nvidia.nvimgcodec")
        kinds = codec.BackendKind.HW_GPU_ONLY, codec.BackendKind.HYBRID_CPU_GPU
        backends = list(map(codec.Backend, kinds))
        self._gpu, self._lock = find_gpu(device), threading.Lock()
        # Chroma is to be interpolated, as libjpeg does.
        self._decoder = codec.Decoder(device, backends=backends, options=":fancy_upsampling=1")
        with self._gpu.context:
            self._stream = new_stream()
        self._params = codec.DecodeParams(apply_exif_orientation=False)

    def frames(self, files: Sequence[Jpeg], spare: list[Any]) -> list[Frame | None]:
        """None for a file that it can't decode. A frame's memory joins `spare` when it is dropped.

        New memory costs as much as the decoding, and holds up every launch meanwhile.
        """
        contents = [each.content for each in files]
        with self._lock, self._gpu.context:
            used = [spare.pop() for _ in files] if len(spare) >= len(files) else None
            images = self._decoder.decode(
                contents, images=used, params=self._params, cuda_stream=self._stream
            )
            call("cuStreamSynchronize", self._stream)  # so that no frame waits for the next batch

        def frame(image: Any, file: Jpeg) -> Frame:
            data = take_device("image", image, "uint8", self._gpu, LEGACY_STREAM)
            weakref.finalize(data, spare.append, image)
            return Frame(data, file.layout, file.image)

        return [
            None if x is None else frame(x, file) for x, file in zip(images, files, strict=True)
        ]


@functools.cache
def decoder_for(device: int | None) -> Decoder | None:
    if device is None or not importlib.util.find_spec("nvidia"):
        return None
    return Decoder(device) if is_installed("nvidia.nvimgcodec") else None
