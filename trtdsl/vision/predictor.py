"""Predictor: a model that is called on images."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from trtdsl.arrays import Array
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, check_choice, warn
from trtdsl.files import PathLike
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.network import Network
from trtdsl.program.shapes import Range
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision import frames
from trtdsl.vision.channels import calling, channels_first, ports_of
from trtdsl.vision.fitting import only_input, recipe_for
from trtdsl.vision.images import read_image, read_pages
from trtdsl.vision.reading import Result, read_result
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.selection import selected_labels
from trtdsl.vision.tiles import run_tiled

Run: TypeAlias = Callable[..., dict[str, Array]]

_ANY_FRAME = Range((1, 1, 1, 3), (1, 1080, 1920, 3), (1, 16384, 16384, 3))
_WHOLE_FRAME = Range((1, 1, 1, 3), (1, 512, 512, 3), (1, 2048, 2048, 3))
"""For a model that sees frames at their own size. Larger ones are tiled."""


class Predictor:
    """Runs a Network or an Engine on an image, and returns a typed result.

    `options` are those of `for_frames`, and `bits` as in `read_image`. With `reference`, a Network
    is run by `evaluate`, which needs no GPU. Otherwise its engine is built at the first call.
    `classes` keeps only those of a detector's objects, by number or by name.
    """

    def __init__(
        self,
        model: Network | Engine,
        *,
        precision: Precision = "fp16",
        reference: bool = False,
        verify: bool = True,
        classes: int | str | Iterable[int | str] | None = None,
        **options: Any,
    ) -> None:
        check_choice("precision", precision, PRECISIONS)
        if not isinstance(model, Network | Engine) or (reference and isinstance(model, Engine)):
            raise TrtDslError("Give a Network, or without reference, an Engine.")
        model = channels_first(model)
        self._model, self._precision, self._verify = model, precision, verify
        self._reference = reference
        self._is_framed = bool(model.metadata.get("frames"))
        if options.get("head") and isinstance(classes, int):  # how many that head has
            options, classes = options | {"classes": classes}, None
        self._recipe = recipe_for(model, options)
        self._labels = None if classes is None else selected_labels(classes, self._recipe)
        self._channels = 3 if self._is_framed else int(only_input(ports_of(model)[0], {}).shape[1])
        self._at_own_size = self._recipe.is_dense and not self._recipe.size
        self._can_tile = self._at_own_size and not self._is_framed
        self._lock = threading.Lock()
        self._runners: dict[Any, Run] = {}
        self._trims = (
            isinstance(model, Network)
            and self._recipe.head in ("anchors", "cells", "end2end")
            and self._recipe.fit == "trimmed"
            and not self._is_framed
            and options.get("size") is None
        )

    def __call__(self, image: Any) -> Result:
        """`image` is a path, a Pillow image, or a uint8 array (height, width, 3)."""
        frame = read_image(image, bits=self._recipe.bits)
        is_bgr = self._recipe.bgr and isinstance(image, np.ndarray)
        return self._result(frame[..., ::-1] if is_bgr else frame)

    def pages(self, path: PathLike) -> Iterator[Result]:
        """A result for each page of a TIFF, or each frame of an animation."""
        return map(self._result, read_pages(path, self._recipe.bits))

    @property
    def preprocessing(self) -> str:
        """What is done to an image before the model sees it."""
        return self._recipe.preprocessing

    def __repr__(self) -> str:
        return f"<Predictor: {self._recipe.task}; {self.preprocessing}>"

    def _result(self, rgb: Array) -> Result:
        recipe = dataclasses.replace(self._recipe, size=self._canvas(rgb))
        is_large = max(rgb.shape) > _WHOLE_FRAME.max[1]
        try:
            if self._can_tile and (is_large or isinstance(self._model, Engine)):
                return read_result(self._tiled(rgb), rgb, recipe)
            with self._lock:
                if recipe.size not in self._runners:
                    self._runners[recipe.size] = self._runner_of_frames(recipe)
            arrays = self._runners[recipe.size]((rgb[..., ::-1] if recipe.bgr else rgb)[None])
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and "allocate memory" not in str(error):
                raise
            raise TrtDslError("There is too little memory for this. Give a smaller size.") from None
        first = {name: array[0] for name, array in arrays.items()}
        return read_result(first, rgb, recipe, self._labels)

    def _canvas(self, frame: Array) -> tuple[int, ...] | None:
        """As in Ultralytics' predict, a YOLO gets only as much padding as its stride needs."""
        size, step = self._recipe.size, self._recipe.stride
        if size is None or not self._trims:
            return None if size is None else tuple(size)
        box = self._recipe.letterbox(frame.shape)
        return tuple(-(-int(box.inner(axis)) // step) * step for axis in (0, 1))

    def stream(self, images: Iterable[Any], *, workers: int = 3) -> Iterator[Result]:
        """The results in order, with decoding, copying and computing overlapped."""
        return overlapped(self, images, workers)

    def _runner_of_frames(self, recipe: Recipe) -> Run:
        if isinstance(model := self._model, Engine):
            return self._runner_of_one(model) if self._is_framed else self._around(model)
        framed = model if self._is_framed else frames.with_recipe(model, recipe)
        return self._runner_of_one(framed, _WHOLE_FRAME if self._at_own_size else _ANY_FRAME)

    def _runner_of_one(self, model: Network | Engine, shapes: Range | None = None) -> Run:
        """For one image, which is repeated if the model takes no smaller batch."""
        x = only_input(ports_of(model)[0], {})
        if isinstance(model, Engine):
            batch = min(each.min[0] for each in x.ranges)
        else:
            batch = x.shape[0] if isinstance(x.shape[0], int) else 1
        run = self._runner(model, shapes and Range(*((batch, *c[1:]) for c in shapes.corners)))
        if batch == 1:
            return run
        return lambda one: {name: y[:1] for name, y in run(one.repeat(batch, 0)).items()}

    def _runner(self, model: Network | Engine, shape: Any = None) -> Run:
        if isinstance(model, Network) and not self._reference:
            model = model.build_engine(shape, self._precision, verify=self._verify)
        call = model.evaluate if isinstance(model, Network) else calling(model)
        names = list(model.outputs)
        return lambda *inputs: call(*inputs) if len(names) > 1 else {names[0]: call(*inputs)}

    def _around(self, engine: Engine) -> Run:
        """An engine that was built without the frame's steps gets a small engine on each side."""
        first, last = Network(), Network()
        x = frames.before(
            first.input("frames", (1, "h", "w", 3), "uint8"), self._recipe, self._channels
        )
        first.output("input", x)
        prepare, run = self._runner(first, _ANY_FRAME), self._runner_of_one(engine)
        if self._recipe.head == "retinanet":
            return lambda frame: run(prepare(frame)["input"])
        example = run(np.zeros([int(size) for size in x.shape], np.float32))
        frame = last.input("frames", (1, "h", "w", 3), "uint8")
        results = {
            name: last.input(f"model.{name}", y.shape, y.dtype) for name, y in example.items()
        }
        results = {name: y.to("float32") for name, y in results.items()}
        made = next(iter(example.values())).shape
        scale = made[2] / int(x.shape[2]) if self._recipe.is_dense else 1
        for name, y in frames.after(results, frame.shape, self._recipe, scale).items():
            last.output(name, y)
        finish = self._runner(last, {"frames": _ANY_FRAME})
        return lambda frame: finish(frame, *run(prepare(frame)["input"]).values())

    @functools.cached_property
    def _tile_runner(self) -> tuple[Any, int | None]:
        if isinstance(self._model, Engine):
            return self._model, None
        shape = (1, self._channels, 1024, 1024)
        return self._runner_of_one(self._model, Range(shape, shape, shape)), 1024

    def _tiled(self, rgb: Array) -> dict[str, Array]:
        recipe, pixels = self._recipe, rgb.astype(np.float32)
        if self._channels == 1:
            pixels = pixels @ np.array(frames.LUMA, np.float32)[:, None]
        model, tile = self._tile_runner
        (y,) = whole = run_tiled(model, recipe.normalised(pixels.transpose(2, 0, 1)[None]), tile)
        if recipe.task == "image":
            values = recipe.restored(whole)[0].clip(0, 255).round()
            return {"pixels": values.transpose(1, 2, 0).astype(np.uint8)}
        if len(y) == 1 and recipe.threshold == 0 and 0 < y.min() <= y.max() <= 1:
            warn("Every output is between 0 and 1. After a sigmoid, give threshold=0.5.")
        labels = y[0] > recipe.threshold if len(y) == 1 else y.argmax(0)
        return {"mask": np.asarray(labels, np.uint8 if len(y) <= 256 else np.int32)}


def recipe_of(predictor: Predictor) -> Recipe:
    return predictor._recipe
