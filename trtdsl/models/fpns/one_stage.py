"""torchvision's RetinaNet (Lin et al., 2017), v1 and v2, and FCOS (Tian et al., 2019)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import detection, reading, saved
from trtdsl.models.detection import Limits, anchors_at
from trtdsl.models.fpns.backbone import image_pyramid
from trtdsl.models.layout import Layout
from trtdsl.network import Network
from trtdsl.ops.suppression import pick
from trtdsl.sizes import minimum
from trtdsl.weights import Weights

Found: TypeAlias = tuple[Tensor, Tensor, Tensor]
"""Boxes, scores and labels."""


@dataclass(frozen=True)
class Level:
    index: int
    x: Tensor
    cell: Array
    """The sizes of a cell's anchors."""
    image: Shape


@dataclass(frozen=True)
class Detector:
    """A head that all levels of a pyramid share, and torchvision's defaults for it."""

    head: Callable[[Level, Weights, int], Found]
    sizes: list[list[int]]
    ratios: list[float]
    limits: Limits

    def network(
        self,
        w: Weights,
        encoder: str | None = None,
        eps: float | None = None,
        return_layers: Sequence[str] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        anchor_sizes: Sequence[Sequence[float]] | None = None,
        aspect_ratios: Sequence[float] | None = None,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        max_count: int | None = None,
    ) -> Network:
        reading.assumed(w, "min_size", min_size, 800)
        reading.assumed(w, "max_size", max_size, 1333)
        reading.assumed(w, "anchor_sizes", anchor_sizes, self.sizes)
        reading.assumed(w, "aspect_ratios", aspect_ratios, self.ratios)
        limits = self.limits.chosen(w, score_threshold, iou_threshold, max_count)
        net = Network()
        fpn = image_pyramid(net, w, encoder, eps, return_layers, min_size, max_size)
        cells = self._anchors(w, anchor_sizes, aspect_ratios, len(fpn.maps))
        found = [
            self.head(Level(index, y, cell, fpn.padded), w / "head", limits.topk_candidates)
            for index, (y, cell) in enumerate(zip(fpn.maps.values(), cells, strict=True))
        ]
        with scope("levels", precision="fp32"):
            joined = [ops.cat(parts, dim=1) for parts in zip(*found, strict=True)]
        detection.add_objects(net, joined, fpn.size, limits)
        classes = len(w["head.classification_head.cls_logits.weight"]) // len(cells[0])
        net.metadata = {"task": "detect", "head": "retinanet", "classes": classes}
        return net

    def _anchors(self, w: Weights, sizes: Any, ratios: Any, levels: int) -> list[Array]:
        usual = {"sizes": self.sizes, "aspect_ratios": [self.ratios] * levels}
        own = saved.settings(w / "anchor_generator", **usual)
        ratios = [ratios] * levels if ratios else own["aspect_ratios"]
        count = len(w["head.regression_head.bbox_reg.weight"]) // 4
        return detection.cell_anchors(sizes or own["sizes"], ratios, levels, count)


def retinanet_head(level: Level, w: Weights, count: int) -> Found:
    (logits,) = tower(level, w / "classification_head", "cls_logits")
    (deltas,) = tower(level, w / "regression_head", "bbox_reg")
    with scope(f"decode.{level.index}", precision="fp32"):
        logits, places, labels = best(logits, count)
        anchors = anchors_at(places, level.cell, level.x.shape[2:], level.image)
        return detection.decode(pick(deltas, places), *anchors), logits.sigmoid(), labels


def fcos_head(level: Level, w: Weights, count: int) -> Found:
    """Each cell tells how far a box's sides are, and how near it is to the box's centre."""
    (logits,) = tower(level, w / "classification_head", "cls_logits")
    reach, centerness = tower(level, w / "regression_head", "bbox_reg", "bbox_ctrness")
    with scope(f"decode.{level.index}", precision="fp32"):
        scores, places, labels = best(logits.sigmoid() * centerness.sigmoid(), count)
        centres, sides = anchors_at(places, level.cell, level.x.shape[2:], level.image)
        before, after = ops.relu(pick(reach, places)).chunk(2, 2)
        boxes = ops.cat([centres - before * sides, centres + after * sides], dim=2)
        return boxes, ops.sqrt(scores), labels


def tower(level: Level, w: Weights, *ends: str) -> list[Tensor]:
    """A stack of convolutions, and then for each of `ends` a row for each anchor."""
    x, convs = level.x, w / "conv"
    for index in (int(name) for name in convs.children() if len(convs / name)):
        if "1.weight" in convs / index:
            x = saved.conv_norm_act(x, convs / index, otherwise=32)
        elif "0.weight" in convs / index:
            x = saved.activation(saved.conv(x, convs / index / 0, biased=True), convs / index / 1)
        elif (convs / index)["weight"].ndim == 1:  # a flat list, as in FCOS and old files
            x = saved.activation(saved.norm(x, convs / index, otherwise=32), convs / (index + 1))
        else:
            x = saved.conv(x, convs / index)
            x = x if len(convs / (index + 1)) else saved.activation(x, convs / (index + 1))
    maps = [saved.conv(x, w / name, biased=True) for name in ends]
    with scope(f"{w.prefix}.{level.index}"):
        return [detection.by_anchor(x, len(level.cell)) for x in maps]


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, anchors and classes of the best pairs. They lie among the best anchors."""
    _, anchors, classes = scores.shape
    places = ops.topk(scores.amax(2), minimum(anchors, count)).indices
    pairs = ops.topk(pick(scores, places).flatten(1), minimum(places.shape[1] * classes, count))
    return pairs.values, pick(places, pairs.indices // classes), pairs.indices % classes


def _layout(name: str, last: str, detector: Detector) -> Layout:
    key, trial = f"head.regression_head.{last}.weight", detection.SMALL | detection.TRIAL
    return Layout(name, lambda w: key in w, detector.network, trial=trial)


_SIZES = [[int(side * 2 ** (third / 3)) for third in range(3)] for side in (32, 64, 128, 256, 512)]
_RETINANET = Detector(retinanet_head, _SIZES, [0.5, 1, 2], Limits(0.05, 0.5, 300, 1000))
_FCOS = Detector(fcos_head, [[8], [16], [32], [64], [128]], [1], Limits(0.2, 0.6, 100, 1000))
LAYOUTS = [_layout("FCOS", "bbox_ctrness", _FCOS), _layout("RetinaNet", "bbox_reg", _RETINANET)]
