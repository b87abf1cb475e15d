"""Reading many image files ahead of the model: on the GPU in batches, or on every core."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from trtdsl.errors import TrtDslError, warn
from trtdsl.runtime.overlap import overlapped, waiting
from trtdsl.vision.images import count_pages, read_pages
from trtdsl.vision.sources.frame import Frame, Reading
from trtdsl.vision.sources.jpeg import Jpeg, decoder_for, open_jpeg

Opened: TypeAlias = Frame | Iterator[Frame] | TrtDslError
Started: TypeAlias = Jpeg | Future[Opened]

_FILES, _PIXELS = 32, 1 << 26
"""The most that the GPU decodes at a time."""


class Photos:
    """In a folder, each page is a frame, and a damaged file is named and left out."""

    def __init__(self, reading: Reading, is_folder: bool = False) -> None:
        self._reading, self._is_folder = reading, is_folder
        self._spare: list[Any] = []

    def frame(self, image: Any) -> Frame:
        if not isinstance(image, str | os.PathLike):
            return self._reading.frame(image)
        return next(self._frames(self._decoded([self._jpeg(image) or self._opened(image)])))

    def frames(self, images: Iterable[Any]) -> Iterator[Frame]:
        if decoder_for(self._reading.device) is None:
            yield from self._frames(overlapped(self._opened, images, os.cpu_count() or 1))
            return
        # Headers are read on one thread, as more would only take turns at the interpreter.
        with ThreadPoolExecutor(os.cpu_count(), "trtdsl") as cores:
            started = (self._jpeg(each) or cores.submit(self._opened, each) for each in images)
            for batch in overlapped(self._decoded, waiting(started, _FILES, _has_room), 1):
                yield from self._frames(batch)

    def _jpeg(self, image: Any) -> Jpeg | None:
        is_file = isinstance(image, str | os.PathLike)
        return open_jpeg(image) if is_file and decoder_for(self._reading.device) else None

    def _opened(self, image: Any) -> Opened:
        try:
            if self._is_folder and count_pages(image) > 1:
                return (Frame.of(page, image) for page in read_pages(image, self._reading.bits))
            return self._reading.frame(image)
        except TrtDslError as error:
            is_named = not self._is_folder or str(image) in str(error)
            return error if is_named else TrtDslError(f"{image}: {error}")

    def _decoded(self, batch: Sequence[Started | Opened]) -> list[Opened]:
        files = [each for each in batch if isinstance(each, Jpeg)]
        decoder = decoder_for(self._reading.device)
        frames = iter(decoder.frames(files, self._spare) if decoder and files else ())

        def finished(item: Started | Opened) -> Opened:
            if isinstance(item, Jpeg):
                return next(frames) or self._opened(item.image.source)
            return item.result() if isinstance(item, Future) else item

        return list(map(finished, batch))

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


def _has_room(batch: Sequence[Started], more: Started) -> bool:
    """The size of what the CPU decodes isn't known yet, so that goes alone."""
    files = [each for each in (*batch, more) if isinstance(each, Jpeg)]
    return len(files) > len(batch) and sum(math.prod(x.image.size) for x in files) <= _PIXELS
