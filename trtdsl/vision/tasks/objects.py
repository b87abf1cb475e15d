"""Boxes, upright or rotated, and their keypoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdsl import kernels, ops
from trtdsl.errors import warn
from trtdsl.graph.scope import scope
from trtdsl.graph.size import minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.vision.boxes import iou_threshold, objects, scored
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import Columns, Detections
from trtdsl.vision.tasks.task import Task, View

_EXTRAS = {"angles": "obb", "keypoints": "pose", "mask_weights": "segment"}


class Objects(Task):
    resizing = "letterbox"

    def after(self, outputs: Mapping[str, Tensor], view: View) -> dict[str, Tensor]:
        if self.recipe.head == "retinanet":
            return dict(outputs)
        (first, *others), box = outputs.values(), self.recipe.letterbox(view.frame)
        with scope("answer", precision="fp32"):
            found = objects(first, self.recipe, box)
            if not self.recipe.nms_plugin:
                found = _by_kernels(first, found, self.recipe, box)
        return found | dict(zip(["prototypes"], others, strict=False))

    def result(self, arrays: Mapping[str, Any], image: Any) -> Detections:
        if not (complete := bool(arrays.get("complete", True))):
            warn(
                "More boxes passed the score threshold than take part in NMS, so the weakest "
                "objects may be missing. Raise score_threshold or candidates."
            )
        count = int(arrays["count"])
        labels, scores, boxes = (arrays[name][:count] for name in ("labels", "scores", "boxes"))
        fields = {"keypoints": "keypoints", "masks": "mask"}
        more = {field: arrays[name] for name, field in fields.items() if name in arrays}
        if "angles" in arrays:
            centres, sides = np.split(boxes.astype(float), 2, 1)
            boxes = np.c_[centres - sides / 2, centres + sides / 2]
            more["angle"] = arrays["angles"].tolist()
        found: Any = Columns(labels.astype(int), scores, boxes, self.recipe.names, more)
        return Detections(image, found, complete)


def _by_kernels(
    x: Tensor, found: Mapping[str, Tensor], recipe: Recipe, box: Letterbox
) -> dict[str, Tensor]:
    """`found` is the plain form."""
    head, batch = str(recipe.head), x.shape[0]
    count, columns = x.shape[:0:-1] if head == "cells" else x.shape[1:]
    multi_label = bool(recipe.multi_label) and head != "end2end"
    size = count * (each := recipe.classes if multi_label else 1)
    scores, labels = ops.kernel(
        kernels.source("scores", head=head, multi_label=multi_label),
        x,
        plain=lambda x: scored(x, recipe),
        scalars=(count, columns, recipe.classes),
        grid=((size + 63) // 64, batch),
        block=64,
    )
    task = next((task for name, task in _EXTRAS.items() if name in found), "detect")
    source = kernels.source(
        "objects",
        head=head,
        task=task,
        has_rest=task != "detect",
        by_class=bool(recipe.by_class),
        keeps_ratio=box.fit not in ("val", "stretch"),
        clips=box.fit != "val" and task != "obb",
    )
    rest = 6 if head == "end2end" else 4 + (head == "anchors") + recipe.classes
    limits = found["scores"].shape[1], minimum(size, recipe.candidates)
    scaled = tuple(map(box.inner, (0, 1))) if box.fit == "val" else box.canvas
    places = *box.frame, box.margin(0), box.margin(1), *scaled
    thresholds = float(recipe.score_threshold), float(iou_threshold(recipe))
    results = ops.kernel(
        source,
        x,
        scores,
        labels,
        plain=lambda *_: list(found.values()),
        scalars=(size, each, columns, rest, recipe.kpt_shape[1], *limits, *places, *thresholds),
        grid=batch,
        block=1024,
    )
    return dict(zip(found, results, strict=True))
