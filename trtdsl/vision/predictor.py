"""Predictor: a model that is called on images."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.files import PathLike
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.network import Network
from trtdsl.runtime.overlap import overlapped, waiting
from trtdsl.vision.channels import channels_first
from trtdsl.vision.fitting import recipe_for
from trtdsl.vision.images import read_pages
from trtdsl.vision.layouts import MATRICES, Layout
from trtdsl.vision.original import original_of
from trtdsl.vision.pipeline import Pipeline
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import Detections, Result
from trtdsl.vision.runners import EngineRunner, NetworkRunner, Runner
from trtdsl.vision.selection import selected_labels
from trtdsl.vision.sources import frames_of
from trtdsl.vision.sources.frame import Frame, Reading
from trtdsl.vision.sources.photos import Photos


class Predictor:
    """Runs a Network or an Engine on an image, and returns a typed result.

    `options` are those of `for_frames`, and `bits` as in `read_image`. With `reference`, a Network
    is run by `evaluate`, which needs no GPU. Otherwise its engine is built at the first call.
    `classes` keeps only those of a detector's objects, by number or by name. With `nv12`, arrays
    are NV12 frames, in the colours of "bt601", "bt709" or "bt2020".
    """

    def __init__(
        self,
        model: Network | Engine,
        *,
        precision: Precision = "fp16",
        reference: bool = False,
        verify: bool = True,
        classes: int | str | Iterable[int | str] | None = None,
        nv12: str | None = None,
        **options: Any,
    ) -> None:
        check_choice("precision", precision, PRECISIONS)
        if not isinstance(model, Network | Engine) or (reference and isinstance(model, Engine)):
            raise TrtDslError("Give a Network, or without reference, an Engine.")
        if options.get("head") and isinstance(classes, int):  # how many that head has
            options, classes = options | {"classes": classes}, None
        self._model = model = channels_first(model)
        self._recipe = recipe = recipe_for(model, options)
        self._labels = None if classes is None else selected_labels(classes, recipe)
        self._trims = (
            isinstance(model, Network)
            and recipe.head in ("anchors", "cells", "end2end")
            and recipe.fit == "trimmed"
            and not model.metadata.get("frames")
            and options.get("size") is None
        )
        arrays = Layout("bgr" if recipe.bgr else "rgb")
        if nv12 is not None:
            check_choice("nv12", nv12, MATRICES)
            arrays = Layout("nv12", matrix=nv12)
        device = None if reference else model.device if isinstance(model, Engine) else 0
        self._reading = Reading(arrays, recipe.bits, device)
        self._photos = Photos(self._reading)
        self._building = None if reference else precision, verify
        self._runners: dict[Any, Runner] = {}
        self._pipelines: dict[Any, Pipeline] = {}

    def __call__(self, image: Any) -> Result:
        """`image` is a path, a Pillow image, or a uint8 array on the host or on the GPU."""
        return self._results([self._photos.frame(image)])[0]

    def pages(self, path: PathLike) -> Iterator[Result]:
        """A result for each page of a TIFF, or each frame of an animation."""
        return (self(Frame.of(page, path)) for page in read_pages(path, self._recipe.bits))

    def stream(self, images: Any, *, workers: int = 3) -> Iterator[Result]:
        """The results in order, with decoding, copying and computing overlapped.

        `images` is an iterable of them, a folder, a glob, a video, a URL or a camera's number.
        """
        frames = frames_of(images, self._reading)
        most = self._runner(self._recipe.size).batch
        groups = waiting(frames, most, _are_alike) if most > 1 else ([x] for x in frames)
        return _flattened(overlapped(self._results, groups, workers))

    def with_thresholds(
        self,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        threshold: float | None = None,
    ) -> Predictor:
        """A Predictor with other thresholds. It shares this one's engines, so builds none."""
        given = {name: x for name, x in locals().items() if name != "self" and x is not None}
        if self._model.metadata.get("frames"):
            raise TrtDslError(
                "This model takes frames, so has its thresholds built in. Give the Predictor one "
                "that was made without for_frames or --frames."
            )
        other = copy.copy(self)
        other._recipe, other._pipelines = self._recipe.with_options(given), {}
        return other

    @property
    def preprocessing(self) -> str:
        """What is done to an image before the model sees it."""
        return self._recipe.preprocessing

    def __repr__(self) -> str:
        return f"<Predictor: {self._recipe.task}; {self.preprocessing}>"

    def _results(self, frames: Sequence[Frame]) -> list[Result]:
        size, recipe = frames[0].image.size, self._recipe
        canvas = _trimmed(size, tuple(recipe.size or ()), recipe.stride) if self._trims else None
        if (pipeline := self._pipelines.get(canvas)) is None:
            recipe = dataclasses.replace(recipe, size=canvas or recipe.size)
            new = Pipeline(self._runner(recipe.size), recipe)
            pipeline = self._pipelines.setdefault(canvas, new)
        try:
            results = pipeline(frames)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and "allocate memory" not in str(error):
                raise
            raise TrtDslError("There is too little memory for this. Give a smaller size.") from None
        return results if self._labels is None else list(map(self._selected, results))

    def _runner(self, size: Sequence[int] | None) -> Runner:
        if (key := tuple(size or ())) not in self._runners:
            model, recipe = self._model, dataclasses.replace(self._recipe, size=size)
            self._runners.setdefault(
                key,
                EngineRunner(model)
                if isinstance(model, Engine)
                else NetworkRunner(model, recipe, *self._building),
            )
        return self._runners[key]

    def _selected(self, result: Any) -> Result:
        kept = tuple(item for item in result if item.label in (self._labels or ()))
        image: Any = original_of(result)
        return Detections(image, kept, result.complete)


@functools.lru_cache(1024)
def _trimmed(frame: tuple[int, ...], size: tuple[int, ...], step: int) -> tuple[int, ...] | None:
    """As in Ultralytics' predict, a YOLO gets only as much padding as its stride needs."""
    if not size:
        return None
    box = Recipe(size=size).letterbox(frame)
    return tuple(-(-int(box.inner(axis)) // step) * step for axis in (0, 1))


def _are_alike(frames: Sequence[Frame], more: Frame) -> bool:
    return (frames[0].data.shape, frames[0].layout) == (more.data.shape, more.layout)


def _flattened(groups: Iterator[list[Result]]) -> Iterator[Result]:
    """A generator, so that it can be closed."""
    yield from itertools.chain.from_iterable(groups)


def recipe_of(predictor: Predictor) -> Recipe:
    return predictor._recipe
