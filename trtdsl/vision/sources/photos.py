"""Reading many image files ahead of the model: on the GPU in batches, or on every core."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from trtdsl.errors import TrtDslError, warn
from trtdsl.runtime.overlap import overlapped, waiting
from trtdsl.vision.images import count_pages, read_pages
from trtdsl.vision.sources.frame import Frame, Reading
from trtdsl.vision.sources.jpeg import Jpeg, decoder_for, open_jpeg

Opened: TypeAlias = Frame | Jpeg | Iterator[Frame] | TrtDslError

_FILES, _PIXELS = 32, 1 << 26
"""The most that the GPU decodes at a time."""


class Photos:
    """In a folder, each page is a frame, and a damaged file is named and left out."""

    def __init__(self, reading: Reading, is_folder: bool = False) -> None:
        self._reading, self._is_folder = reading, is_folder

    def frame(self, image: Any) -> Frame:
        if not isinstance(image, str | os.PathLike):
            return self._reading.frame(image)
        return next(self._frames(self._decoded([self._opened(image)])))

    def frames(self, images: Iterable[Any]) -> Iterator[Frame]:
        opened = overlapped(self._opened, images, os.cpu_count() or 1)
        if decoder_for(self._reading.device) is None:
            return self._frames(opened)
        batches = overlapped(self._decoded, waiting(opened, _FILES, _has_room), 1)
        return self._frames(each for batch in batches for each in batch)

    def _opened(self, image: Any, on_gpu: bool = True) -> Opened:
        try:
            is_path = isinstance(image, str | os.PathLike)
            on_gpu = on_gpu and is_path and decoder_for(self._reading.device) is not None
            if on_gpu and (jpeg := open_jpeg(image)):
                return jpeg
            if self._is_folder and count_pages(image) > 1:
                return (Frame.of(page, image) for page in read_pages(image, self._reading.bits))
            return self._reading.frame(image)
        except TrtDslError as error:
            is_named = not self._is_folder or str(image) in str(error)
            return error if is_named else TrtDslError(f"{image}: {error}")

    def _decoded(self, batch: Sequence[Opened]) -> list[Opened]:
        files = [each for each in batch if isinstance(each, Jpeg)]
        decoder = decoder_for(self._reading.device)
        frames = iter(decoder.frames(files) if decoder and files else ())
        return [
            next(frames) or self._opened(each.image.source, False)
            if isinstance(each, Jpeg)
            else each
            for each in batch
        ]

    def _frames(self, opened: Iterable[Any]) -> Iterator[Frame]:
        for each in opened:
            try:
                if isinstance(each, TrtDslError):
                    raise each
                yield from [each] if isinstance(each, Frame) else each
            except TrtDslError as error:
                if not self._is_folder:
                    raise
                warn(f"A file is left out. {error}")


def _has_room(batch: Sequence[Opened], more: Opened) -> bool:
    images = [each.image for each in (*batch, more) if isinstance(each, Frame | Jpeg)]
    return sum(math.prod(image.size) for image in images) <= _PIXELS
