"""A detector's mAP, by pycocotools.

Just the class, the score and the matches are kept of each detection, in 10 bytes. Its `accumulate`
later takes all of a class's as if they were of one image.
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
from trtdsl.vision import Detections, drawing
from trtdsl.vision.results import Columns, columns_of

CONFIDENT = 0.25
"""The score from which a detection is drawn, and stands in for a label."""

_COCO_LIMIT, _NO_LIMIT = 100, 2**31
_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_BITS = 1 << np.arange(len(_THRESHOLDS))


class AveragePrecision:
    def __init__(self, names: Sequence[str], masks: bool, as_ultralytics: bool) -> None:
        if not is_installed("pycocotools"):
            raise TrtDslError(f"mAP needs pycocotools: {pip_install('pycocotools')}")
        self._names, self._as_ultralytics, self._has_masks = names, as_ultralytics, masks
        self._kept = {prefix: bytearray() for prefix in ("", "mask ")[: 1 + masks]}
        label = "label", np.promote_types("u2", np.min_scalar_type(len(names)))
        self._row = np.dtype([label, ("score", "f4"), ("matched", "u2"), ("ignored", "u2")])
        self._counts = np.zeros(len(names), np.int64)

    def add(self, result: Detections, truth: Sequence[Instance]) -> None:
        found = columns_of(result)
        taken = np.arange(len(found.labels)) if self._as_ultralytics else _within_limit(found)
        rows = np.zeros(len(taken), self._row)
        rows["label"], rows["score"] = found.labels[taken], found.scores[taken]
        np.add.at(self._counts, [item.label for item in truth if not item.is_crowd], 1)
        if not len(taken) or not truth:
            for kept in self._kept.values():
                kept += rows.tobytes()
            return
        boxes, is_alike = _boxes(found, taken), rows["label"][:, None] == [x.label for x in truth]
        self._kept[""] += _matched(rows, truth, _box_overlaps(boxes, truth) * is_alike)
        if self._has_masks:
            overlaps = _mask_overlaps([result[n] for n in taken.tolist()], boxes, truth, is_alike)
            self._kept["mask "] += _matched(rows, truth, overlaps)

    def figures(self) -> Figures:
        columns: dict[str, Array] = {}
        labels = np.flatnonzero(self._counts)
        for prefix, kept in self._kept.items():
            table, rows = np.zeros((len(self._names), len(_BITS))), np.frombuffer(kept, self._row)
            owners = rows["label"].copy()
            for label in labels:
                table[label] = self._precisions(rows[owners == label], self._counts[label])
            columns |= {f"{prefix}mAP50-95": table.mean(1), f"{prefix}mAP50": table[:, 0]}
        overall = {name: column.sum() / max(len(labels), 1) for name, column in columns.items()}
        return figures_of(overall, columns, self._counts)

    def _precisions(self, rows: Array, count: int) -> Array:
        """One class's average precision at each IoU threshold."""
        # Those below the last match change no precision, and are most of the work.
        rows = rows[rows["score"] >= rows["score"][rows["matched"] > 0].min(initial=np.inf)]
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
        sure = _sure(found := columns_of(result))
        return [
            Instance(label, box, _run_lengths(result[n].mask) if self._has_masks else None)
            for n, label, box in zip(
                sure, found.labels[sure].tolist(), _boxes(found, sure).tolist(), strict=True
            )
        ]

    def distance(self, result: Detections, truth: Sequence[Instance]) -> float:
        """One less the mean of each object's best IoU with those of its class on the other side."""
        sure, truth = _sure(found := columns_of(result)), [x for x in truth if not x.is_crowd]
        if not len(sure) or not truth:
            return float(bool(len(sure) or truth))
        is_alike = found.labels[sure, None] == [item.label for item in truth]
        overlaps = _box_overlaps(_boxes(found, sure), truth) * is_alike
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
    return Detections(result.image, tuple(result[n] for n in _sure(columns_of(result))))


def _sure(found: Columns) -> Array:
    """A box with no area, as one that lay in the letterbox's border has, can match nothing."""
    has_area = (found.boxes[:, 2:] > found.boxes[:, :2]).all(1)
    return np.flatnonzero((found.scores > CONFIDENT) & has_area)


def _within_limit(found: Columns) -> Array:
    ranks = defaultdict[int, Iterator[int]](itertools.count)
    return np.flatnonzero([next(ranks[label]) < _COCO_LIMIT for label in found.labels.tolist()])


def _boxes(found: Columns, taken: Array) -> Array:
    """Left, top, width and height."""
    boxes = found.boxes[taken].astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _matched(rows: Array, truth: Sequence[Instance], overlaps: Array) -> bytes:
    """By COCO's rule: best first, each takes the free label that it overlaps most, or else a crowd.

    `overlaps` has a line for each row, with zeros for the labels of other classes. A bit stands
    for each threshold, as pycocotools' own loop over them takes longer than the model.
    """
    ours, theirs = np.nonzero(overlaps >= _THRESHOLDS[0])
    ious, is_crowd = overlaps[ours, theirs], np.array([item.is_crowd for item in truth])[theirs]
    reached = (1 << _THRESHOLDS.searchsorted(ious, "right")) - 1
    order = np.lexsort((-theirs, -ious, is_crowd, ours, -rows["score"][ours]))
    matched, ignored, used = [0] * len(rows), [0] * len(rows), [0] * len(truth)
    for row, label, bits, crowd in np.array([ours, theirs, reached, is_crowd]).T[order].tolist():
        bits &= ~(matched[row] | used[label])
        matched[row] |= bits
        if crowd:
            ignored[row] |= bits
        else:
            used[label] |= bits
    rows["matched"], rows["ignored"] = matched, ignored
    return rows.tobytes()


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
    needed = np.array([mask.area(each) for each in wanted]) * _THRESHOLDS[0] * ~crowds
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
