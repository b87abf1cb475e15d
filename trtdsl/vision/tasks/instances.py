"""Boxes with a mask each, which is a mix of the model's prototypes or fills the box."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl import kernels, ops
from trtdsl.arrays import Array
from trtdsl.graph.tensor import Tensor
from trtdsl.models.box_masks import pasted
from trtdsl.vision.original import Original
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import Detections, Result
from trtdsl.vision.runs import BYTE, FLOAT, Run
from trtdsl.vision.steps import Step
from trtdsl.vision.tasks.objects import Objects

_SMALL, _LARGE = 1 << 19, 1 << 26
"""Pixels of a group of windows: so few that a launch costs more, and the most at a time."""


class Instances(Objects):
    def results(
        self, run: Run, answer: Mapping[str, Any], images: Sequence[Original]
    ) -> list[Result]:
        if "prototypes" not in answer:
            return super().results(run, answer, images)
        arrays = run.get({name: x for name, x in answer.items() if name != "prototypes"})
        results: list[Result] = []
        for index, image in enumerate(images):
            own = {name: array[index] for name, array in arrays.items()}
            masks = self._masks(run, run.rows(answer["prototypes"], index), own, image.size)
            results.append(self.result({**own, "masks": masks}, image))
        return results

    def result(self, arrays: Mapping[str, Any], image: Any) -> Detections:
        if "box_masks" in arrays:
            pairs = zip(arrays["box_masks"], arrays["boxes"][: int(arrays["count"])], strict=False)
            arrays = {**arrays, "masks": [pasted(*pair, image.size, 0.5) for pair in pairs]}
        return super().result(arrays, image)

    def _masks(
        self, run: Run, prototypes: Any, arrays: Mapping[str, Array], size: tuple[int, ...]
    ) -> list[Array]:
        """Only the pixels inside an object's box are worked out."""
        boxes = arrays["boxes"][: int(arrays["count"]), [1, 0, 3, 2]]
        edges = np.ceil(np.nan_to_num(boxes).clip(0, size * 2)).astype(int)
        starts, spans = edges[:, :2], (edges[:, 2:] - edges[:, :2]).clip(0)
        described = np.c_[starts, arrays["mask_weights"][: len(boxes)]]
        masks = [np.zeros(size, bool) for _ in boxes]
        step = self._steps(prototypes.shape)
        for rows, window in _groups(spans):
            objects = run.put("objects", [described[rows]], FLOAT)
            shapes = run.sized(*size), run.sized(*window)
            made = run.get(run.step("masks", step, prototypes, objects, *shapes))["masks"]
            for row, mask in zip(rows, made, strict=True):
                (top, left), (height, width) = starts[row], spans[row]
                masks[row][top : top + height, left : left + width] = mask[:height, :width]
        return masks

    @functools.cached_property
    def _steps(self) -> Any:
        recipe = self.recipe
        return functools.cache(
            lambda shape: Step(
                functools.partial(_in_windows, recipe),
                (shape, FLOAT),
                ((1, "k", 2 + shape[1]), FLOAT),
                (("h", "w"), BYTE),
                (("rows", "columns"), BYTE),
            )
        )


def _groups(spans: Array) -> Iterator[tuple[list[int], list[int]]]:
    """Objects of much the same size, and a window that holds any of them."""
    rows: list[int] = []
    window, needed = [0, 0], 0
    for row in np.argsort(-spans.prod(1)).tolist():
        own = [max(-(-n // 32) * 32, 32) for n in spans[row].tolist()]
        wider, needed = list(map(max, window, own)), needed + own[0] * own[1]
        if rows and (len(rows) + 1) * wider[0] * wider[1] > min(2 * needed + _SMALL, _LARGE):
            yield rows, window
            rows, wider, needed = [], own, own[0] * own[1]
        rows, window = [*rows, row], wider
    if rows:
        yield rows, window


def _in_windows(
    recipe: Recipe, prototypes: Tensor, objects: Tensor, frame: Tensor, window: Tensor
) -> dict[str, Tensor]:
    """A row of `objects` is a window's top and left, and the weights."""
    box, count, cells = recipe.letterbox(frame.shape), objects.shape[1], prototypes.shape[2:]
    logits = (objects[0, :, 2:] @ prototypes[0].flatten(1)).reshape(count, *cells)
    for axis in (0, 1):
        pixels = objects[0, :, axis, None] + ops.arange(window.shape[axis], dtype="float32")
        on_canvas = (pixels + 0.5) * box.inner(axis) / box.frame[axis] + box.margin(axis)
        at = ops.clamp(on_canvas * cells[axis] / box.canvas[axis] - 0.5, 0, cells[axis] - 1)
        shares = ops.relu(1 - abs(at[..., None] - ops.arange(cells[axis], dtype="float32")))
        logits = (shares @ logits).transpose(1, 2)
    places = *box.frame, *box.canvas, box.inner(0), box.inner(1), box.margin(0), box.margin(1)
    masks = ops.kernel(
        kernels.source("instances"),
        prototypes,
        objects,
        plain=lambda *_: logits > 0,
        scalars=(*prototypes.shape[1:], *window.shape, *places),
        **kernels.over_pixels(count, *window.shape),
    )
    return {"masks": masks}
