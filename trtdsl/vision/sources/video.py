"""Video files, cameras and network streams, through PyAV."""

import contextlib
import functools
import importlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.optional import is_installed, pip_install
from trtdsl.runtime.chain import Item, Pieces
from trtdsl.vision.layouts import Layout, rgb_on_host
from trtdsl.vision.original import Original
from trtdsl.vision.sources.frame import Frame

_ENDING = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m?2?ts|wmv|flv|3gp|ogv|mjpe?g|h264|hevc)$")
_URL = re.compile(r"(rtsps?|rtmps?|https?|srt|udp|tcp|rtp)://", re.IGNORECASE)
_TIMEOUT = 15.0
"""The seconds that a stream may be silent."""
_FORMS = {"yuv420p": "i420", "yuvj420p": "i420", "nv12": "nv12"}
_MATRICES = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
"""By FFmpeg's numbers, of which 2 is for a video that doesn't say."""
_FULL_RANGE = 2
_ORIENTATIONS = {0: 1, 90: 8, 180: 3, 270: 6}


def pyav() -> Any:
    if not is_installed("av"):
        raise TrtDslError(f"Video needs PyAV, which is not installed: {pip_install('av')}")
    return importlib.import_module("av")


def is_live(source: Any) -> bool:
    """Whether it is a camera, by its number or its device, or a URL."""
    if isinstance(source, int):
        return True
    return bool(_URL.match(str(source)) or re.fullmatch(r"/dev/(video\d+|v4l/.+)", str(source)))


def is_video(source: Any) -> bool:
    return is_live(source) or bool(
        _ENDING.search(str(source).lower()) and not os.path.isdir(source)
    )


class Video:
    """Its frames can be read once, on any thread.

    Only their iterator closes the file, as FFmpeg crashes if another thread does so meanwhile.
    """

    def __init__(self, source: Any) -> None:
        if isinstance(source, int) and sys.platform != "linux":
            raise TrtDslError(
                "A camera is opened by its number only on Linux. Give a generator of its frames."
            )
        address = f"/dev/video{source}" if isinstance(source, int) else os.fspath(source)
        self.is_live = is_live(address)
        self.name = re.sub(r"(?<=://)[^/]*@|\?.*", "", address) if self.is_live else address
        """Without a URL's password."""
        if not _URL.match(address):
            read_file(address, 0)
            address = os.path.abspath(address)  # in which FFmpeg sees no protocol
        form = "v4l2" if self.is_live and address.startswith("/") else None
        with self._explaining():
            timeout = _TIMEOUT if self.is_live else None
            self._file = pyav().open(address, format=form, timeout=timeout)
        if not self._file.streams.video:
            self._file.close()
            raise TrtDslError(f"{self.name} has no picture. Give a video.")
        self._stream = stream = self._file.streams.best("video")
        stream.thread_type = "SLICE" if self.is_live else "AUTO"  # frame threads add delay
        self.rate: Fraction = stream.guessed_rate or Fraction(25)
        self.pixel_aspect: Fraction | None = stream.sample_aspect_ratio
        self.length: int | None = stream.frames or None

    def __iter__(self) -> Iterator[Frame]:
        with self._file:
            pictures = self._file.decode(self._stream)
            start = float((self._stream.start_time or 0) * self._stream.time_base)
            for index in itertools.count():
                with self._explaining(index):
                    if (picture := next(pictures, None)) is None:
                        return
                    data, layout = _planes(picture)
                time = float(index / self.rate) if picture.time is None else picture.time - start
                load = functools.partial(_rgb, picture, layout.orientation)
                image = Original(layout.size_of(data.shape), load, self.name, time)
                yield Frame(data, layout, image)

    @contextlib.contextmanager
    def _explaining(self, frames: int = 0) -> Iterator[None]:
        try:
            yield
        except pyav().FFmpegError as error:
            where = f" after {frames:,} frames" if frames else ""
            remedy = "Check the address and the device" if self.is_live else "Copy it again"
            raise TrtDslError(
                f"{self.name} can't be read as a video{where} ({error.strerror}). {remedy}."
            ) from None


def video_frames(source: Any) -> Iterator[Frame]:
    """It is opened when the first is asked for."""
    yield from Video(source)


def _planes(picture: Any) -> tuple[Item, Layout]:
    """The usual 4:2:0 stays as it is, for the GPU to convert."""
    form, matrix = _FORMS.get(picture.format.name), _MATRICES.get(picture.colorspace)
    orientation = _ORIENTATIONS.get(round(picture.rotation) % 360, 1)
    if form and matrix and not (picture.height % 2 or picture.width % 2):
        is_full = picture.color_range == _FULL_RANGE or picture.format.name == "yuvj420p"
        widths = [picture.width, *[picture.width // (len(picture.planes) - 1)] * 2]
        parts = [
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, :width]
            for plane, width in zip(picture.planes, widths, strict=False)
        ]
        shape = picture.height * 3 // 2, picture.width
        return Pieces(shape, parts), Layout(form, orientation, matrix, is_full)
    return _rgb(picture, 1), Layout("rgb", orientation)


def _rgb(picture: Any, orientation: int) -> Array:
    return rgb_on_host(picture.to_ndarray(format="rgb24"), Layout("rgb", orientation))
