"""A detector's mAP, by pycocotools.

It matches one image at a time. Only a score and the matches are kept of each detection, in 8 bytes,
and its `accumulate` later takes all of a class's as if they were of one image.
"""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.optional import is_installed, pip_install
from trtdsl.validation.datasets.dataset import Instance
from trtdsl.validation.metrics.metric import Figures, figures_of
from trtdsl.vision import Detection, Detections, drawing

CONFIDENT = 0.25
"""The score from which a detection is drawn, and stands in for a label."""

_THRESHOLDS, _COCO_LIMIT, _NO_LIMIT = 10, 100, 2**31
_RECALLS = np.linspace(0, 1, 101)
_KEPT = np.dtype([("score", "f4"), ("matched", "u1", 2), ("ignored", "u1", 2)])


class AveragePrecision:
    def __init__(self, names: Sequence[str], masks: bool, as_ultralytics: bool) -> None:
        if not is_installed("pycocotools"):
            raise TrtDslError(f"mAP needs pycocotools: {pip_install('pycocotools')}")
        self._names, self._as_ultralytics = names, as_ultralytics
        self._kinds = {"bbox": "", "segm": "mask "} if masks else {"bbox": ""}
        self._kept = {kind: [bytearray() for _ in names] for kind in self._kinds}
        self._counts = np.zeros(len(names), np.int64)

    def add(self, result: Detections, truth: Sequence[Instance]) -> None:
        found = [self._instance(item) for item in result]
        scores, size = [item.score for item in result], result.image.shape[:2]
        limit = _NO_LIMIT if self._as_ultralytics else _COCO_LIMIT
        for item in truth:
            self._counts[item.label] += not item.is_crowd
        with contextlib.redirect_stdout(io.StringIO()):
            wanted, ours = _coco(truth, [1.0] * len(truth), size), _coco(found, scores, size)
            for kind, kept in self._kept.items():
                evaluation = _evaluation(kind, [item.label for item in (*truth, *found)], limit)
                evaluation.cocoGt, evaluation.cocoDt = wanted, ours
                evaluation.evaluate()
                for entry in filter(None, evaluation.evalImgs):
                    rows = np.zeros(len(entry["dtScores"]), _KEPT)
                    rows["score"] = entry["dtScores"]
                    rows["matched"] = np.packbits(entry["dtMatches"].T > 0, 1)
                    rows["ignored"] = np.packbits(entry["dtIgnore"].T, 1)
                    kept[entry["category_id"]] += rows.tobytes()

    def figures(self) -> Figures:
        columns: dict[str, Array] = {}
        labels = np.flatnonzero(self._counts)
        for kind, prefix in self._kinds.items():
            table = np.zeros((len(self._names), _THRESHOLDS))
            for label in labels:
                table[label] = self._precisions(self._kept[kind][label], self._counts[label])
            columns |= {f"{prefix}mAP50-95": table.mean(1), f"{prefix}mAP50": table[:, 0]}
        overall = {name: column.sum() / max(len(labels), 1) for name, column in columns.items()}
        return figures_of(overall, columns, self._counts)

    def _precisions(self, kept: bytearray, count: int) -> Array:
        """One class's average precision at each IoU threshold."""
        rows = np.frombuffer(kept, _KEPT)
        matched, ignored = (
            np.unpackbits(rows[k], 1, _THRESHOLDS).T for k in ("matched", "ignored")
        )
        entry = {"dtScores": rows["score"], "dtMatches": matched, "dtIgnore": ignored}
        evaluation = _evaluation("bbox", [0], _NO_LIMIT)
        evaluation.evalImgs = [entry | {"gtIgnore": np.zeros(count)}]
        evaluation._paramsEval = evaluation.params
        # COCO averages the curve's values just before each recall. Ultralytics integrates those
        # just after, by trapezoids, which is why its best mAP is 0.995.
        if self._as_ultralytics:
            evaluation.params.recThrs = np.nextafter(_RECALLS, 2)
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        curves = evaluation.eval["precision"][:, :, 0, 0, 0]
        curves = (curves[:, 1:] + curves[:, :-1]) / 2 if self._as_ultralytics else curves
        return np.asarray(curves.mean(1))

    def _instance(self, item: Detection) -> Instance:
        from pycocotools import mask

        (left, top, right, bottom), outline = item.box, None
        if "segm" in self._kinds and item.mask is not None:
            outline = mask.encode(np.asfortranarray(item.mask).view(np.uint8))
        return Instance(item.label, [left, top, right - left, bottom - top], outline)

    def as_truth(self, result: Detections) -> list[Instance]:
        return [self._instance(item) for item in confident(result)]

    def distance(self, result: Detections, truth: Sequence[Instance]) -> float:
        """One less the mean of each object's best IoU with those of its class on the other side."""
        from pycocotools import mask

        found, truth = self.as_truth(result), [item for item in truth if not item.is_crowd]
        if not found or not truth:
            return float(bool(found or truth))
        boxes = (np.array([item.box for item in side], float) for side in (found, truth))
        is_alike = [[one.label == other.label for other in truth] for one in found]
        overlaps = mask.iou(*boxes, [0] * len(truth)) * is_alike
        return float(1 - np.r_[overlaps.max(0), overlaps.max(1)].mean())

    def draw(self, image: Array, truth: Sequence[Instance]) -> Any:
        canvas = drawing.Canvas(image)
        for item in truth:
            left, top, width, height = item.box
            corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height) + (left, top)
            canvas.outline(corners, item.label)
            canvas.caption((left, top), self._names[item.label], item.label)
        return canvas.picture


def confident(result: Detections) -> Detections:
    """A box with no area, as one that lay in the letterbox's border has, can match nothing."""
    sure = (item for item in result if item.score > CONFIDENT)
    return Detections(
        result.image, tuple(x for x in sure if x.box[2] > x.box[0] and x.box[3] > x.box[1])
    )


def _coco(items: Sequence[Instance], scores: Sequence[float], size: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    annotations = [
        {
            "id": number,
            "image_id": 0,
            "category_id": item.label,
            "bbox": [float(value) for value in item.box],
            "segmentation": item.outline,
            "iscrowd": int(item.is_crowd),
            "score": score,
            "area": 1,  # objects aren't told apart by size
        }
        for number, (item, score) in enumerate(zip(items, scores, strict=True), 1)
    ]
    coco, image = COCO(), {"id": 0, "height": size[0], "width": size[1]}
    coco.dataset = {"images": [image], "annotations": annotations}
    coco.createIndex()
    return coco


def _evaluation(kind: str, labels: Sequence[int], limit: int) -> Any:
    from pycocotools.cocoeval import COCOeval

    evaluation = COCOeval(iouType=kind)
    params = evaluation.params
    params.imgIds, params.catIds, params.maxDets = [0], sorted(set(labels)), [limit]
    params.areaRng = params.areaRng[:1]
    return evaluation
