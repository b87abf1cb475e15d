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
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.network import Network
from trtdsl.program.shapes import Range
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision import frames
from trtdsl.vision.images import read_image
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.reading import Result, read_result
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.tiles import run_tiled

Run: TypeAlias = Callable[..., dict[str, Array]]

_ANY_FRAME = Range((1, 1, 1, 3), (1, 1080, 1920, 3), (1, 16384, 16384, 3))
_WHOLE_FRAME = Range((1, 1, 1, 3), (1, 512, 512, 3), (1, 2048, 2048, 3))
"""For a model that sees frames at their own size. Larger ones are tiled."""


class Predictor:
    """Runs a Network or an Engine on an image, and returns a typed result.

    `options` are those of `for_frames`. With `reference`, a Network is run by `evaluate`, which
    needs no GPU. A Network's engine is built at the first call that needs it.
    """

    def __init__(
        self,
        model: Network | Engine,
        *,
        precision: Precision = "fp16",
        reference: bool = False,
        verify: bool = True,
        **options: Any,
    ) -> None:
        check_choice("precision", precision, PRECISIONS)
        if not isinstance(model, Network | Engine) or (reference and isinstance(model, Engine)):
            raise TrtDslError("Give a Network, or without reference, an Engine.")
        self._model, self._precision, self._verify = model, precision, verify
        self._reference = reference
        self._is_framed = bool(model.metadata.get("frames"))
        given = {name: value for name, value in options.items() if value is not None}
        if self._is_framed and given.keys() <= {"names"}:
            fields = {field.name for field in dataclasses.fields(Recipe)}
            self._recipe = Recipe(
                **{k: v for k, v in (model.metadata | given).items() if k in fields}
            )
            self._channels = 3
        else:
            port = frames.only_input(model.inputs, model.metadata)
            self._recipe = Recipe.of(model.metadata, port.shape, given)
            self._channels = int(port.shape[1])
        self._at_own_size = self._recipe.task == "semantic" and not self._recipe.size
        self._can_tile = self._at_own_size and not self._is_framed
        self._options, self._lock = given, threading.Lock()
        self._runners: dict[Any, Run] = {}
        self._trims = (
            isinstance(model, Network)
            and self._recipe.head in ("anchors", "cells", "end2end")
            and not self._is_framed
            and "size" not in given
        )

    def __call__(self, image: Any) -> Result:
        """`image` is a path, a Pillow image, or a uint8 array (height, width, 3)."""
        frame = read_image(image)
        is_bgr = self._recipe.bgr and isinstance(image, np.ndarray)
        given = frame[..., ::-1] if self._recipe.bgr and not is_bgr else frame
        recipe = dataclasses.replace(self._recipe, size=self._canvas(frame))
        is_large = max(frame.shape) > _WHOLE_FRAME.max[1]
        if self._can_tile and (is_large or isinstance(self._model, Engine)):
            arrays = {"mask": self._tiled_mask(given)}
        else:
            with self._lock:
                if recipe.size not in self._runners:
                    self._runners[recipe.size] = self._runner_of_frames(recipe.size)
            arrays = {k: array[0] for k, array in self._runners[recipe.size](given[None]).items()}
        return read_result(arrays, frame[..., ::-1] if is_bgr else frame, recipe)

    def _canvas(self, frame: Array) -> tuple[int, ...] | None:
        """As in Ultralytics' predict, a YOLO gets only as much padding as its stride needs."""
        size, step = self._recipe.size, self._recipe.stride
        if size is None or not self._trims:
            return None if size is None else tuple(size)
        box = Letterbox((frame.shape[0], frame.shape[1]), (size[0], size[1]))
        return tuple(-(-int(box.inner(axis)) // step) * step for axis in (0, 1))

    def stream(self, images: Iterable[Any], *, workers: int = 3) -> Iterator[Result]:
        """The results in order, with decoding, copying and computing overlapped."""
        return overlapped(self, images, workers)

    def _runner_of_frames(self, size: Any) -> Run:
        model, options = self._model, self._options | ({"size": size} if self._trims else {})
        if isinstance(model, Engine):
            return self._runner(model) if self._is_framed else self._around(model)
        framed = model if self._is_framed else frames.with_frames(model, options)
        return self._runner(framed, _WHOLE_FRAME if self._at_own_size else _ANY_FRAME)

    def _runner(self, model: Network | Engine, shape: Any = None) -> Run:
        if isinstance(model, Network) and not self._reference:
            model = model.build_engine(shape, self._precision, verify=self._verify)
        call, names = model.evaluate if isinstance(model, Network) else model, list(model.outputs)
        return lambda *inputs: call(*inputs) if len(names) > 1 else {names[0]: call(*inputs)}

    def _around(self, engine: Engine) -> Run:
        """An engine that was built without the frame's steps gets a small engine on each side."""
        first, last = Network(), Network()
        x = frames.before(
            first.input("frames", (1, "h", "w", 3), "uint8"), self._recipe, self._channels
        )
        first.output("input", x)
        prepare, run = self._runner(first, _ANY_FRAME), self._runner(engine)
        if self._recipe.head == "retinanet":
            return lambda frame: run(prepare(frame)["input"])
        example = run(np.zeros([int(size) for size in x.shape], np.float32))
        frame = last.input("frames", (1, "h", "w", 3), "uint8")
        results = {
            name: last.input(f"model.{name}", y.shape, y.dtype) for name, y in example.items()
        }
        results = {name: y.to("float32") for name, y in results.items()}
        for name, y in frames.after(results, frame.shape, self._recipe, x.shape).items():
            last.output(name, y)
        finish = self._runner(last, {"frames": _ANY_FRAME})
        return lambda frame: finish(frame, *run(prepare(frame)["input"]).values())

    @functools.cached_property
    def _tile_runner(self) -> tuple[Any, int | None]:
        if isinstance(self._model, Engine):
            return self._model, None
        return self._runner(self._model, (1, self._channels, 1024, 1024)), 1024

    def _tiled_mask(self, frame: Array) -> Array:
        pixels = (frame[..., ::-1] if self._recipe.bgr else frame).astype(np.float32)
        pixels = (
            pixels @ np.array(frames.LUMA, np.float32)[:, None] if self._channels == 1 else pixels
        )
        model, tile = self._tile_runner
        (logits,) = run_tiled(model, self._recipe.normalised(pixels.transpose(2, 0, 1)[None]), tile)
        labels = logits[0] > self._recipe.threshold if len(logits) == 1 else logits.argmax(0)
        return np.asarray(labels, np.uint8 if len(logits) <= 256 else np.int32)
