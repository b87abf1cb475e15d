"""Greedy non-maximum suppression from ordinary layers, as TensorRT-RTX has no layer for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import collecting, require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size, minimum
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import check_ints, check_number, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.indexing import gather
from trtdsl.ops.padding import pad
from trtdsl.ops.reduction import topk
from trtdsl.ops.shape import requiring
from trtdsl.optional import torch

_SHRINK = 2.0**-5
"""Keeps areas within FP16, which TensorRT 8 may use against our wish. It changes no IoU."""


@dataclass(frozen=True, eq=False)
class Greedy(Op, tag="greedy"):
    """Keeps each valid candidate that no kept one beats. Only an earlier one can beat a later.

    Each pass drops what the last pass's survivors beat. That settles at least one more candidate,
    and in practice all of them within a few passes.
    """

    def infer(self, beats: Spec, valid: Spec) -> Spec:
        require((beats.ndim, valid.ndim) == (3, 2), "The inputs must be (n, k, k) and (n, k).")
        require(beats.dtype == valid.dtype == "bool", "The inputs must be bool.")
        return valid

    def expand(self, beats: Tensor, valid: Tensor) -> Tensor | None:
        """A lone candidate needs no loop, which TensorRT-RTX would fail to build."""
        return valid if valid.shape[1] == 1 else None

    def lower(self, b: Lowering, beats: ITensor, valid: ITensor) -> ITensor:
        trt, (batch, count) = b.trt, b.output.shape

        def binary(name: str, x: ITensor, y: ITensor) -> ITensor:
            return b.net.add_elementwise(x, y, getattr(trt.ElementWiseOperation, name)).get_output(
                0
            )

        small = b.carrier("uint8")  # the narrowest float that there is
        beats, valid = b.cast(beats, small), b.reshape(valid, (batch, 1, count))
        zero, start = b.constant([[[0]]], small), b.cast(valid, small)
        loop = b.net.add_loop()
        kept, goes_on = loop.add_recurrence(start), loop.add_recurrence(b.constant(True, "bool"))
        loop.add_trip_limit(goes_on.get_output(0), trt.TripLimit.WHILE)
        plainly = trt.MatrixOperation.NONE
        blows = b.net.add_matrix_multiply(kept.get_output(0), plainly, beats, plainly).get_output(0)
        # An AND here fails to build for a handful of boxes.
        survivors = binary("PROD", b.cast(binary("EQUAL", blows, zero), small), start)
        change = b.net.add_unary(
            binary("SUB", survivors, kept.get_output(0)), trt.UnaryOperation.ABS
        )
        most = b.net.add_reduce(change.get_output(0), trt.ReduceOperation.MAX, 0b111, False)
        kept.set_input(1, survivors)
        goes_on.set_input(1, b.cast(most.get_output(0), "bool"))
        last = loop.add_loop_output(kept.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0)
        return b.reshape(b.cast(last, "bool"), b.output.shape)

    def reference(self, beats: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        kept = valid.clone()
        for index in valid.any(0).nonzero()[:, 0].tolist():
            kept &= ~(beats[:, index] & kept[:, index, None])
        return kept


class Kept(NamedTuple):
    indices: Tensor
    """(n, max_count): the kept boxes, best first. Entries past an image's count mean nothing."""
    counts: Tensor
    """(n,)"""
    complete: Tensor
    """(n,): false if boxes beyond the best `candidates` might have been kept too."""

    def outputs(self, **columns: Tensor) -> dict[str, Tensor]:
        """The kept rows of each tensor, with zeros after them, and "count" and "complete"."""
        is_real = arange(self.indices.shape[1]) < self.counts[:, None]
        rows = {
            name: e.where(is_real if x.ndim == 2 else is_real[..., None], pick(x, self.indices), 0)
            for name, x in columns.items()
        }
        return rows | {"count": self.counts, "complete": self.complete}


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """The rows of (n, k, c), or the entries of (n, k), that the (n, m) `indices` name."""
    return gather(x, 1, indices if x.ndim == 2 else indices[..., None].expand(-1, -1, x.shape[2]))


def suppress(
    overlaps: Callable[[Tensor], Tensor],
    scores: Tensor,
    labels: Tensor | None,
    score_threshold: float,
    max_count: int,
    candidates: int,
) -> Kept:
    """`overlaps(indices)` tells for each pair of those boxes whether they overlap too much."""
    check_ints("max_count and candidates", plain((max_count, candidates)), 2, 1)
    check_number("score_threshold", plain(score_threshold))
    with scope(precision="fp32"):
        taken: Size = minimum(scores.shape[1], candidates)
        best, order = topk(scores, taken)
        rank = arange(taken)
        beats = overlaps(order) & (rank[:, None] < rank)
        if labels is not None:
            labels = pick(labels, order)
            beats = beats & e.eq(labels[:, :, None], labels[:, None])
        kept = apply(Greedy(), beats, best > score_threshold)
        places = topk(pad(e.where(kept, taken - rank, 0).to("float32"), (0, max_count)), max_count)
        count = (places.values > 0).sum(1)
        complete = ((scores > score_threshold).sum(1) <= taken) | e.eq(count, max_count)
        return Kept(pick(order, e.minimum(places.indices, taken - 1)), count.to("int32"), complete)


@operator
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    score_threshold: float = 0.0,
    max_count: int = 300,
    candidates: int = 1024,
) -> Kept:
    """`torchvision.ops.nms` for each image, or with `labels`, for each class of each image.

    `boxes` is (n, k, 4), as left, top, right and bottom. `scores` and `labels` are (n, k). Of the
    boxes that score above `score_threshold`, the best `candidates` take part.
    """
    check_tensors(boxes, scores)
    check_number("iou_threshold", plain(iou_threshold))
    problem = "boxes must have the shape (n, k, 4), and scores (n, k)."
    require((boxes.ndim, scores.ndim) == (3, 2), problem)
    with collecting() as conditions:
        for size, wanted in zip(boxes.shape, (*scores.shape, 4), strict=True):
            require_equal(size, wanted, problem)

    overlaps = box_overlaps(requiring(boxes, conditions), iou_threshold)
    return suppress(overlaps, scores, labels, score_threshold, max_count, candidates)


def survivors(boxes: Tensor, takes_part: Tensor, iou_threshold: float) -> Tensor:
    """Which of (n, k, 4) boxes NMS keeps, where they are sorted already."""
    with scope(precision="fp32"):
        rank = arange(boxes.shape[1])
        return apply(Greedy(), (_ious(boxes) > iou_threshold) & (rank[:, None] < rank), takes_part)


def box_overlaps(boxes: Tensor, iou_threshold: float) -> Callable[[Tensor], Tensor]:
    return lambda indices: _ious(pick(boxes, indices)) > iou_threshold


def _ious(boxes: Tensor) -> Tensor:
    boxes = boxes * _SHRINK
    left, top, right, bottom = (boxes[..., side] for side in range(4))
    areas = (right - left) * (bottom - top)
    common = _shared(left, right) * _shared(top, bottom)
    return common / (areas[:, :, None] + areas[:, None] - common)


def _shared(start: Tensor, end: Tensor) -> Tensor:
    """The length that each pair of intervals has in common."""
    ends, starts = (
        e.minimum(end[:, :, None], end[:, None]),
        e.maximum(start[:, :, None], start[:, None]),
    )
    return e.maximum(ends - starts, 0.0)
