"""A detector's mAP, by pycocotools.

It matches one image at a time, and is given only the detections that overlap a label enough. Just
the class, the score and the matches are kept of each, in 10 bytes, and its `accumulate` later takes
all of a class's as if they were of one image.
"""

import contextlib
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
_LEAST_IOU, _BITS = 0.5, 1 << np.arange(_THRESHOLDS)


class AveragePrecision:
    def __init__(self, names: Sequence[str], masks: bool, as_ultralytics: bool) -> None:
        if not is_installed("pycocotools"):
            raise TrtDslError(f"mAP needs pycocotools: {pip_install('pycocotools')}")
        self._names, self._as_ultralytics, self._has_masks = names, as_ultralytics, masks
        self._kept = {prefix: bytearray() for prefix in ("", "mask ")[: 1 + masks]}
        label = "label", np.promote_types("u2", np.min_scalar_type(len(names)))
        self._row = np.dtype([label, ("score", "f4"), ("matched", "u2"), ("ignored", "u2")])
        self._counts, self._evaluation = np.zeros(len(names), np.int64), _evaluation()

    def add(self, result: Detections, truth: Sequence[Instance]) -> None:
        found = result.objects if self._as_ultralytics else _within_limit(result.objects)
        rows = np.zeros(len(found), self._row)
        rows["label"], rows["score"] = [x.label for x in found], [x.score for x in found]
        for item in truth:
            self._counts[item.label] += not item.is_crowd
        if not found or not truth:
            for kept in self._kept.values():
                kept += rows.tobytes()
            return
        boxes, is_alike = _boxes(found), rows["label"][:, None] == [x.label for x in truth]
        self._kept[""] += self._matched(rows, truth, _box_overlaps(boxes, truth) * is_alike)
        if self._has_masks:
            overlaps = _mask_overlaps(found, boxes, truth, is_alike)
            self._kept["mask "] += self._matched(rows, truth, overlaps)

    def _matched(self, rows: Array, truth: Sequence[Instance], overlaps: Array) -> bytes:
        """`overlaps` has a line for each row, with zeros for the labels of other classes."""
        rows, evaluation = rows.copy(), self._evaluation
        is_near = overlaps >= _LEAST_IOU
        near, reached = np.flatnonzero(is_near.any(1)), np.flatnonzero(is_near.any(0)).tolist()
        for label in {truth[n].label for n in reached}:
            ours = near[rows["label"][near] == label]
            theirs = [n for n in reached if truth[n].label == label]
            scores = rows["score"][ours].tolist()
            evaluation._dts[0, 0] = [{"id": 1, "area": 1, "score": score} for score in scores]
            evaluation._gts[0, 0] = [
                {"id": 1, "area": 1, "ignore": truth[n].is_crowd, "iscrowd": truth[n].is_crowd}
                for n in theirs
            ]
            evaluation.ious = {(0, 0): overlaps[ours][:, theirs]}
            entry = evaluation.evaluateImg(0, 0, (0, 1), _NO_LIMIT)
            rows["matched"][ours] = _BITS @ entry["dtMatches"]
            rows["ignored"][ours] = _BITS @ entry["dtIgnore"]
        return rows.tobytes()

    def figures(self) -> Figures:
        columns: dict[str, Array] = {}
        labels = np.flatnonzero(self._counts)
        for prefix, kept in self._kept.items():
            table, rows = np.zeros((len(self._names), _THRESHOLDS)), np.frombuffer(kept, self._row)
            owners = rows["label"].copy()
            for label in labels:
                table[label] = self._precisions(rows[owners == label], self._counts[label])
            columns |= {f"{prefix}mAP50-95": table.mean(1), f"{prefix}mAP50": table[:, 0]}
        overall = {name: column.sum() / max(len(labels), 1) for name, column in columns.items()}
        return figures_of(overall, columns, self._counts)

    def _precisions(self, rows: Array, count: int) -> Array:
        """One class's average precision at each IoU threshold."""
        matched, ignored = (rows[k] & _BITS[:, None] > 0 for k in ("matched", "ignored"))
        entry = {"dtScores": rows["score"], "dtMatches": matched, "dtIgnore": ignored}
        evaluation = _evaluation()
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

    def as_truth(self, result: Detections) -> list[Instance]:
        sure = _sure(result)
        return [
            Instance(item.label, box, _run_lengths(item.mask) if self._has_masks else None)
            for item, box in zip(sure, _boxes(sure).tolist(), strict=True)
        ]

    def distance(self, result: Detections, truth: Sequence[Instance]) -> float:
        """One less the mean of each object's best IoU with those of its class on the other side."""
        found, truth = _sure(result), [item for item in truth if not item.is_crowd]
        if not found or not truth:
            return float(bool(found or truth))
        is_alike = np.equal.outer(*([item.label for item in side] for side in (found, truth)))
        overlaps = _box_overlaps(_boxes(found), truth) * is_alike
        return float(1 - np.append(overlaps.max(0), overlaps.max(1)).mean())

    def draw(self, image: Array, truth: Sequence[Instance]) -> Any:
        canvas = drawing.Canvas(image)
        for item in truth:
            left, top, width, height = item.box
            corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height) + (left, top)
            canvas.outline(corners, item.label)
            canvas.caption((left, top), self._names[item.label], item.label)
        return canvas.picture


def confident(result: Detections) -> Detections:
    return Detections(result.image, _sure(result))


def _sure(result: Detections) -> tuple[Detection, ...]:
    """A box with no area, as one that lay in the letterbox's border has, can match nothing."""
    sure = itertools.takewhile(lambda item: item.score > CONFIDENT, result)
    return tuple(x for x in sure if x.box[2] > x.box[0] and x.box[3] > x.box[1])


def _within_limit(found: Sequence[Detection]) -> list[Detection]:
    ranks = defaultdict[int, Iterator[int]](itertools.count)
    return [item for item in found if next(ranks[item.label]) < _COCO_LIMIT]


def _boxes(found: Sequence[Detection]) -> Array:
    """Left, top, width and height."""
    boxes = np.fromiter(itertools.chain(*(item.box for item in found)), float).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _box_overlaps(boxes: Array, truth: Sequence[Instance]) -> Array:
    from pycocotools import mask

    wanted = np.array([item.box for item in truth], float)
    return np.asarray(mask.iou(boxes, wanted, [item.is_crowd for item in truth]))


def _mask_overlaps(
    found: Sequence[Any], boxes: Array, truth: Sequence[Instance], is_alike: Array
) -> Array:
    """Encoding a mask is slow, so those whose box can't hold half of a label are left at 0."""
    from pycocotools import mask

    wanted = [_outline(item.outline, *found[0].mask.shape) for item in truth]
    crowds, reach = np.array([item.is_crowd for item in truth]), np.add(boxes, (-1, -1, 2, 2))
    shared = (
        mask.iou(reach, mask.toBbox(wanted), [True] * len(truth)) * reach[:, 2:].prod(1)[:, None]
    )
    needed = np.array([mask.area(each) for each in wanted]) * _LEAST_IOU * ~crowds
    overlaps = np.zeros(is_alike.shape)
    if near := np.flatnonzero(((shared + 1 > needed) & is_alike).any(1)).tolist():
        overlaps[near] = mask.iou([_run_lengths(found[n].mask) for n in near], wanted, crowds)
    return np.asarray(overlaps * is_alike)


def _outline(outline: Any, height: int, width: int) -> Any:
    from pycocotools import mask

    if isinstance(outline, list):
        return mask.merge(mask.frPyObjects(outline, height, width))
    is_packed = not isinstance(outline["counts"], list)
    return outline if is_packed else mask.frPyObjects(outline, height, width)


def _run_lengths(pixels: Any) -> Any:
    from pycocotools import mask

    return mask.encode(np.asfortranarray(pixels).view(np.uint8))


def _evaluation() -> Any:
    from pycocotools.cocoeval import COCOeval

    evaluation = COCOeval(iouType="bbox")
    params = evaluation.params
    params.imgIds, params.catIds, params.maxDets = [0], [0], [_NO_LIMIT]
    params.areaRng = params.areaRng[:1]
    return evaluation
