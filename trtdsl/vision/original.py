"""The image that a result is about, which is made into RGB on the host only if it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array


@dataclass(eq=False)
class Original:
    size: tuple[int, ...]
    """The height and the width."""
    load: Callable[[], Array]
    source: str | None = None
    time: float | None = None

    @classmethod
    def of(cls, rgb: Array, source: str | None = None, time: float | None = None) -> Original:
        return cls(rgb.shape[:2], functools.partial(np.asarray, rgb), source, time)

    @functools.cached_property
    def pixels(self) -> Array:
        return self.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return Original.of, (self.pixels, self.source, self.time)


class OfImage:
    """A result. Its field `image` is given as an array or as an Original."""

    @property
    def image(self) -> Array:
        return original_of(self).pixels

    @image.setter
    def image(self, given: Array) -> None:
        vars(self)["image"] = given

    @property
    def source(self) -> str | None:
        """The file or the stream that the image came from."""
        return original_of(self).source

    @property
    def time(self) -> float | None:
        """For a video's frame, its time in seconds."""
        return original_of(self).time


def original_of(result: OfImage) -> Original:
    given = vars(result)["image"]
    return given if isinstance(given, Original) else Original.of(given)
