"""Pipeline: the one way from frames to results, through a step, the model and another step."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import warn
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.vision.layouts import Layout, upright
from trtdsl.vision.preparing import rows_read
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import Result, Segmentation
from trtdsl.vision.runners import Runner
from trtdsl.vision.runs import BYTE, Run
from trtdsl.vision.sources.frame import BGR, RGB, Frame
from trtdsl.vision.steps import Declared, Step
from trtdsl.vision.tasks import task_for
from trtdsl.vision.tasks.task import View


class Pipeline:
    def __init__(self, runner: Runner, recipe: Recipe) -> None:
        self._runner, self._task = runner, task_for(recipe)
        self._at_own_size = recipe.is_dense and not recipe.size and not runner.takes_frames
        self._before = functools.cache(functools.partial(_before, runner, recipe))
        self._after = functools.cache(functools.partial(_after, runner, recipe))
        self._rows = functools.lru_cache(64)(
            functools.partial(rows_read, recipe=recipe, resizing=self._task.resizing)
        )

    def __call__(self, frames: Sequence[Frame]) -> list[Result]:
        """They have one shape and layout, and are no more than the runner's batch."""
        runner, size = self._runner, frames[0].image.size
        if self._at_own_size and not runner.takes(size):
            return list(map(self._tiled, frames))
        batch = runner.least_batch if len(frames) <= runner.least_batch else runner.batch
        with runner.start() as run:
            pixels, bgr = self._pixels(run, [*frames, *[frames[-1]] * (batch - len(frames))])
            if runner.takes_frames:
                return self._task.results(run, run.model(pixels), [x.image for x in frames])
            (x,) = run.step("before", self._before(batch, bgr, True), pixels).values()
            outputs = run.model(x)
            first = next(iter(outputs.values()))
            scale = runner.scale(x.shape, first.shape) if self._task.recipe.is_dense else 1
            answer = self._answer(run, outputs, pixels, scale, True)
            results = self._task.results(run, answer, [x.image for x in frames])
            self._check(results[0], first.shape, lambda: run.get({"y": first})["y"])
            return results

    def _pixels(self, run: Run, frames: Sequence[Frame]) -> tuple[Any, bool]:
        """(n, h, w, 3), and whether that is BGR."""
        layout, size = frames[0].layout, frames[0].image.size
        rows = self._rows(size) if layout in (RGB, BGR) and not self._runner.takes_frames else None
        pixels = run.put("frames", [x.data for x in frames], BYTE, rows)
        bgr = bool(self._task.recipe.bgr) if self._runner.takes_frames else layout == BGR
        if layout != (BGR if bgr else RGB):
            (pixels,) = run.step("upright", _upright(layout, bgr), pixels).values()
        return pixels, bgr

    def _answer(
        self, run: Run, outputs: Mapping[str, Any], pixels: Any, scale: float, is_padded: bool
    ) -> dict[str, Any]:
        if self._at_own_size:
            first = next(iter(outputs.values()))
            outputs, shapes = {"maps": first}, [(*first.shape[:2], "rows", "columns")]
        else:
            shapes = [y.shape for y in outputs.values()]
        declared = tuple(zip(shapes, [y.dtype for y in outputs.values()], strict=True))
        step = self._after(pixels.shape[0], tuple(outputs), declared, scale, is_padded)
        return run.step("after", step, pixels, *outputs.values())

    def _tiled(self, frame: Frame) -> Result:
        with self._runner.start() as run:
            pixels, bgr = self._pixels(run, [frame])
            (x,) = run.step("before", self._before(1, bgr, False), pixels).values()
            parts = [
                run.get(self._answer(run, {"maps": y}, run.sized(1, *y.shape[2:], 3), 1, False))
                for y in self._runner.tiled(run, x)
            ]
        whole = {name: np.concatenate([part[name][0] for part in parts]) for name in parts[0]}
        return self._task.result(whole, frame.image)

    def _check(self, result: Result, shape: Sequence[int], maps: Callable[[], Array]) -> None:
        """Another tool's engine doesn't say how it ends."""
        if not isinstance(result, Segmentation) or shape[1] > 1 or self._task.recipe.threshold:
            return
        if self._runner.is_opaque and result.mask.min() and maps().max() <= 1:
            warn("Every output is between 0 and 1. After a sigmoid, give threshold=0.5.")


def _frames(batch: int) -> Declared:
    return (batch, "h", "w", 3), BYTE


def _fed(runner: Runner, recipe: Recipe, frame: Shape, is_padded: bool) -> Shape:
    seen = tuple(recipe.size or frame)
    return runner.fitting(seen) if is_padded and recipe.is_dense else seen


def _before(runner: Runner, recipe: Recipe, batch: int, bgr: bool, is_padded: bool) -> Step:
    def define(frames: Tensor) -> dict[str, Tensor]:
        fed = _fed(runner, recipe, frames.shape[1:3], is_padded)
        task = task_for(dataclasses.replace(recipe, bgr=bgr))
        return {"x": task.before(frames, runner.channels, fed)}

    return Step(define, _frames(batch))


def _after(
    runner: Runner,
    recipe: Recipe,
    batch: int,
    names: Sequence[str],
    declared: Sequence[Declared],
    scale: float,
    is_padded: bool,
) -> Step:
    def define(frames: Tensor, *outputs: Tensor) -> dict[str, Tensor]:
        frame = frames.shape[1:3]
        view = View(frame, _fed(runner, recipe, frame, is_padded), scale)
        return task_for(recipe).after(dict(zip(names, outputs, strict=True)), view)

    return Step(define, _frames(batch), *declared)


@functools.cache
def _upright(layout: Layout, bgr: bool) -> Step:
    return Step(lambda x: {"frames": upright(x, layout, bgr)}, (("n", *layout.shape), BYTE))
