"""torchvision's `batched_nms` as one operator. Its own code branches on the number of boxes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trtdsl.optional import torch


@contextmanager
def as_one_operator() -> Iterator[None]:
    """Users hold the function under names of their own, so it is its code that is replaced."""
    if not (boxes := sys.modules.get("torchvision.ops.boxes")):
        yield
        return
    _define(boxes)
    own, boxes.batched_nms.__code__ = boxes.batched_nms.__code__, _batched_nms.__code__
    try:
        yield
    finally:
        boxes.batched_nms.__code__ = own


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    return torch.ops.trtdsl.batched_nms(boxes, scores, idxs, iou_threshold)


@functools.cache
def _define(boxes: Any) -> None:
    def kept(rows: Any, *_: Any) -> Any:
        return rows.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    name = "trtdsl::batched_nms"
    torch.library.define(name, "(Tensor boxes, Tensor scores, Tensor idxs, float iou) -> Tensor")
    torch.library.impl(name, "default", boxes._batched_nms_vanilla)
    torch.library.register_fake(name, kept)
