"""torchvision's Faster R-CNN (Ren et al., 2015) and Mask R-CNN (He et al., 2017), on an FPN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtdsl import layers, ops
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import substitute
from trtdsl.graph.tensor import Tensor
from trtdsl.models import detection, reading, saved
from trtdsl.models.detection import Limits
from trtdsl.models.fpns.backbone import Pyramid, image_pyramid
from trtdsl.models.layout import Layout
from trtdsl.network import Network
from trtdsl.ops.arguments import check_ints
from trtdsl.ops.regions import pyramid_roi_align
from trtdsl.ops.suppression import pick, survivors
from trtdsl.weights import Weights

_SIDES = [32, 64, 128, 256, 512]
_LIMITS = Limits(0.05, 0.5, 100, 0)
_DELTA_WEIGHTS = np.array([10, 10, 5, 5], np.float32)
_NEVER = -6e4
"""The logit of a row that only fills a list. FP16 holds it exactly, as TensorRT 8 may use that."""


def rcnn(
    w: Weights,
    encoder: str | None = None,
    eps: float | None = None,
    return_layers: Sequence[str] | None = None,
    min_size: int | None = None,
    max_size: int | None = None,
    anchor_sizes: Sequence[Sequence[float]] | None = None,
    aspect_ratios: Sequence[float] | None = None,
    proposals: int | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_count: int | None = None,
) -> Network:
    reading.assumed(w, "min_size", min_size, 800)
    reading.assumed(w, "max_size", max_size, 1333)
    limits = _LIMITS.chosen(w / "roi_heads", score_threshold, iou_threshold, max_count)
    net, heads = Network(), w / "roi_heads"
    fpn = image_pyramid(net, w, encoder, eps, return_layers, min_size, max_size)
    regions, is_real = propose(fpn, w / "rpn", anchor_sizes, aspect_ratios, proposals)
    found = classify(fpn, regions, is_real, heads, eps)
    boxes = detection.add_objects(net, found, fpn.size, limits)
    classes = len(heads["box_predictor.cls_score.weight"])
    net.metadata = {"task": "detect", "head": "retinanet", "classes": classes}
    net.metadata["architecture"] = "R-CNN"
    if len(heads / "mask_predictor"):
        net.output("box_masks", outline(fpn, {**net.outputs, "boxes": boxes}, heads, eps))
        net.metadata["task"] = "segment"
    return net


def propose(
    fpn: Pyramid, w: Weights, sizes: Any, ratios: Any, count: int | None
) -> tuple[Tensor, Tensor]:
    """The region proposal network: (n, k, 4) boxes, and which of them are real."""
    anchors, levels = len(w["head.cls_logits.weight"]), len(fpn.maps)
    is_mobile = (anchors, levels) == (15, 3)
    usual = [_SIDES] * levels if is_mobile else [[side] for side in _SIDES]
    grid = saved.settings(w / "anchor_generator", sizes=usual, aspect_ratios=[[0.5, 1, 2]] * levels)
    sizes = reading.assumed(w, "anchor_sizes", sizes, grid["sizes"])
    reading.assumed(w, "aspect_ratios", ratios, [0.5, 1, 2])
    ratios = [ratios] * levels if ratios else grid["aspect_ratios"]
    own = saved.settings(w, nms_thresh=0.7, score_thresh=0.05 * is_mobile, min_size=1e-3)
    counts = saved.settings(w, _pre_nms_top_n={"testing": 1000}, _post_nms_top_n={"testing": 1000})
    before, after = (reading.assumed(w, "proposals", count, n["testing"]) for n in counts.values())
    check_ints("proposals", (before,), 1, 1)

    best = []
    cells = detection.cell_anchors(sizes, ratios, levels, anchors)
    for (name, x), cell in zip(fpn.maps.items(), cells, strict=True):
        x = _stack(x, w / "head.conv")
        maps = [saved.conv(x, w / "head" / end, biased=True) for end in ("cls_logits", "bbox_pred")]
        with scope(f"{w.prefix}.{name}", precision="fp32"):
            logits, deltas = (detection.by_anchor(y, anchors) for y in maps)
            logits, places = ops.topk(ops.pad(logits[..., 0], (0, before), value=_NEVER), before)
            places = ops.minimum(places, deltas.shape[1] - 1)
            at = detection.anchors_at(places, cell, x.shape[2:], fpn.padded)
            best.append((detection.decode(pick(deltas, places), *at), logits))
    with scope(w.prefix, precision="fp32"):
        boxes, logits = (ops.stack(parts, 1).flatten(0, 1) for parts in zip(*best, strict=True))
        boxes = ops.clamp(boxes, 0.0, detection.corner(fpn.size))
        counted = (logits > _NEVER) & (logits.sigmoid() >= own["score_thresh"])
        kept = survivors(boxes, counted & _spans(boxes, own["min_size"]), own["nms_thresh"])
        logits = ops.where(kept, logits, _NEVER).reshape(-1, levels * before)
        logits, places = ops.topk(logits, min(after, levels * before))
        return pick(boxes.reshape(-1, levels * before, 4), places), logits > _NEVER


def classify(
    fpn: Pyramid, regions: Tensor, is_real: Tensor, w: Weights, eps: float | None
) -> list[Tensor]:
    """A box, a score and a label for each region and each class but the background."""
    x = _stack(_pooled(fpn, regions, w / "box_roi_pool", 7), w / "box_head", eps)
    logits, deltas = (
        layers.linear(x, w / "box_predictor" / end) for end in ("cls_score", "bbox_pred")
    )
    (batch, count), classes = is_real.shape, logits.shape[1] - 1
    with scope("decode", precision="fp32"):
        corners = regions[:, :, None].expand(-1, -1, classes, -1).flatten(1, 2)
        start, end = corners.chunk(2, 2)
        deltas = deltas[:, 4:].reshape(batch, count * classes, 4) / _DELTA_WEIGHTS
        boxes = detection.decode(deltas, (start + end) / 2, end - start)
        boxes = ops.clamp(boxes, 0.0, detection.corner(fpn.size))
        scores = logits.softmax(1)[:, 1:].reshape(batch, count, classes)
        scores = ops.where(is_real[..., None], scores, -1.0).flatten(1)
        labels = (ops.arange(count * classes) % classes + 1).expand(batch, -1)
        return [boxes, ops.where(_spans(boxes, 0.01), scores, -1.0), labels]


def outline(fpn: Pyramid, kept: dict[str, Tensor], w: Weights, eps: float | None) -> Tensor:
    """(n, k, side, side): for each object, the chance that each cell of its box belongs to it."""
    x = _stack(_pooled(fpn, kept["boxes"], w / "mask_roi_pool", 14), w / "mask_head", eps)
    x = saved.conv_transpose(x, w / "mask_predictor.conv5_mask")
    x = saved.activation(x, w / "mask_predictor.relu")
    x = saved.conv(x, w / "mask_predictor.mask_fcn_logits", biased=True)
    with scope("masks"):
        labels = kept["labels"]
        x = ops.index_select(
            x.flatten(0, 1), 0, ops.arange(x.shape[0]).reshape(labels.shape) * x.shape[1] + labels
        )
        is_real = ops.arange(labels.shape[1]) < kept["count"][:, None]
        return ops.where(is_real[..., None, None], x.sigmoid(), 0.0)


def _pooled(fpn: Pyramid, boxes: Tensor, w: Weights, side: int) -> Tensor:
    saved.kind_of(w, ["MultiScaleRoIAlign"], "MultiScaleRoIAlign")
    usual = {"featmap_names": list("0123"), "output_size": (side, side), "sampling_ratio": 2}
    names, bins, ratio, scale, level = saved.settings(
        w, **usual, canonical_scale=224, canonical_level=4
    ).values()
    require(ratio > 0, f"{w.prefix} samples adaptively. Give it a sampling_ratio above 0.")
    maps, large = [x for name, x in fpn.maps.items() if name in names], {"h": 1024, "w": 1024}
    strides = [substitute(fpn.padded[0], large) / substitute(x.shape[2], large) for x in maps]
    strides = [2 ** round(math.log2(stride)) for stride in strides]
    with scope(w.prefix):
        return pyramid_roi_align(maps, strides, boxes, bins, ratio, scale / 2**level)


def _stack(x: Tensor, w: Weights, eps: float | None = None) -> Tensor:
    """Convolutions, with or without norms, and then linear layers. ReLU follows each."""
    parts = [w] if "weight" in w else [w / name for name in w.children()]
    for part in parts:
        if "0.weight" in part and "1.weight" in part:
            x = saved.conv_norm_act(x, part, eps=eps)
        elif "0.weight" in part:
            x = saved.activation(saved.conv(x, part / 0, biased=True), part / 1)
        elif "weight" in part:
            is_linear = part["weight"].ndim == 2
            with scope(part.prefix):
                x = x.flatten(1) if is_linear else x
            x = layers.linear(x, part) if is_linear else saved.conv(x, part, biased=True)
            with scope(part.prefix):
                x = ops.relu(x)
        else:
            saved.kind_of(part, ["Flatten", "ReLU"], "a ReLU")
    return x


def _spans(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).amin(-1) >= least


_TRIAL = {name: (f"roi_heads.{own}", value) for name, (own, value) in detection.TRIAL.items()}
LAYOUT = Layout(
    "Faster or Mask R-CNN",
    lambda w: {"rpn", "roi_heads"} <= set(w.children()) and "fpn" in (w / "backbone").children(),
    rcnn,
    trial=detection.SMALL | _TRIAL,
)
