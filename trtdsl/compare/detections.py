"""Matching the objects that two runs of a detector found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compare.runners import run_module
from trtdsl.graph.graph import Graph
from trtdsl.models.agreement import in_our_form
from trtdsl.network import Network
from trtdsl.vision.boxes import objects
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.recipe import Recipe

_LEAST_IOU = 0.5
_COLUMNS = ("boxes", "scores", "labels")


@dataclass(frozen=True)
class Matches:
    """Two objects match if they have one label, and overlap by at least half."""

    expected: int
    found: int
    matched: int
    least_iou: float | None

    @property
    def share(self) -> float:
        return self.matched / most if (most := max(self.expected, self.found)) else 1.0


def module_results(
    module: Any, inputs: Mapping[str, Array], graph: Graph, metadata: Mapping[str, Any]
) -> list[Array]:
    """In the form of the graph's outputs. torchvision's lists of objects are padded and counted."""
    shape, names = next(iter(inputs.values())).shape, list(graph.outputs)
    if metadata.get("head") != "retinanet" or names[:5] != [*_COLUMNS, "count", "complete"]:
        return in_our_form(run_module(module, inputs, len(names)), metadata, shape)
    ranks, rows = [2, 1, 1, *[4] * ("box_masks" in names)], int(graph.outputs["boxes"].shape[1])
    with _box_masks(module) as masks:
        results = run_module(module, inputs, len(ranks) * shape[0])
    if [x.ndim for x in results] != ranks * shape[0]:
        return results

    def padded(xs: Sequence[Array]) -> Array:
        return np.stack(
            [np.concatenate([x, np.zeros((rows, *x.shape[1:]), x.dtype)])[:rows] for x in xs]
        )

    columns = in_our_form([padded(results[at :: len(ranks)]) for at in range(3)], metadata, shape)
    counts = np.array([min(len(x), rows) for x in results[:: len(ranks)]], np.int32)
    return [*columns, counts, counts >= 0, *([padded(masks)] if masks else [])]


@contextmanager
def _box_masks(module: Any) -> Iterator[list[Array]]:
    """Collects Mask R-CNN's masks before they are pasted into the image."""
    masks: list[Array] = []
    add = masks.extend  # for_inference would empty a list that a hook holds

    def keep(_: Any, __: Any, results: Any) -> None:
        add(to_numpy(x["masks"][:, 0].float()) for x in results[0] if "masks" in x)

    heads = getattr(module, "roi_heads", None)
    with nullcontext() if heads is None else heads.register_forward_hook(keep):
        yield masks


def match(
    results: Mapping[str, Array],
    expected: Mapping[str, Array],
    metadata: Mapping[str, Any],
    shape: tuple[int, ...],
) -> Matches | None:
    """None if the outputs are no detector's. `shape` is the input's."""
    if "head" not in metadata or any(results[k].shape != x.shape for k, x in expected.items()):
        return None
    ours, theirs = (_objects(outputs, metadata, shape) for outputs in (results, expected))
    overlaps = []
    for image, (found, wanted) in enumerate(zip(ours["count"], theirs["count"], strict=True)):
        a, b = (_corners(x, image)[:n] for x, n in ((theirs, wanted), (ours, found)))
        sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
        common, (area_a, area_b) = (
            sides.clip(0).prod(2),
            ((x[:, 2:] - x[:, :2]).prod(1) for x in (a, b)),
        )
        iou = (common + 1e-9) / (area_a[:, None] + area_b - common + 1e-9)
        iou *= theirs["labels"][image, :wanted, None] == ours["labels"][image, :found]
        for row in iou if found else ():
            if row[best := row.argmax()] >= _LEAST_IOU:
                overlaps.append(float(row[best]))
                iou[:, best] = 0
    counts = int(theirs["count"].sum()), int(ours["count"].sum())
    return Matches(*counts, len(overlaps), min(overlaps, default=None))


def _objects(
    outputs: Mapping[str, Array], metadata: Mapping[str, Any], shape: tuple[int, ...]
) -> Any:
    if "count" in outputs:
        return outputs
    predictions, net, size = next(iter(outputs.values())), Network(), (shape[2], shape[3])
    recipe = Recipe.of(metadata, (1, 3, *size), {})
    for name, x in objects(
        net.input("x", predictions.shape), recipe, Letterbox(size, size)
    ).items():
        net.output(name, x)
    return net.evaluate(predictions)


def _corners(found: Mapping[str, Array], image: int) -> Array:
    """An oriented box counts as if it weren't turned."""
    boxes = found["boxes"][image].astype(np.float64)
    centre, half = boxes[:, :2], boxes[:, 2:] / 2
    return np.concatenate([centre - half, centre + half], 1) if "angles" in found else boxes
