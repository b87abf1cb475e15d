"""torchvision's SSD (Liu et al., 2016) and SSDlite (Sandler et al., 2018), to their objects."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import detection, reading, saved
from trtdsl.models.detection import Limits
from trtdsl.models.encoders.features import with_shortcut
from trtdsl.models.encoders.torchvision_mobile import mobile_v3_layers
from trtdsl.models.layout import Layout
from trtdsl.network import Network
from trtdsl.ops.suppression import pick
from trtdsl.sizes import minimum
from trtdsl.weights import Weights

_LITE_EPS = 1e-3


@dataclass(frozen=True)
class Ssd:
    """A backbone, and torchvision's defaults for the detector on it."""

    backbone: Callable[[Tensor, Weights], list[Tensor]]
    stem: str
    """The key of its first convolution."""
    transform: dict[str, Any]
    anchors: dict[str, Any]
    limits: Limits

    def network(
        self,
        w: Weights,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        max_count: int | None = None,
    ) -> Network:
        limits = self.limits.chosen(w, score_threshold, iou_threshold, max_count)
        net = Network()
        image = net.input("image", ("n", w[self.stem].shape[1], "h", "w"))
        with scope("transform"):
            x, size = detection.transform(image, w / "transform", **self.transform)
        maps = self.backbone(x, w / "backbone")
        own = saved.settings(w / "anchor_generator", **self.anchors)
        anchors = default_boxes([y.shape[2:] for y in maps], size, **own)
        counts = [boxes.shape[2] for boxes in anchors]
        if counts != anchor_counts(w / "head.regression_head.module_list"):
            raise TrtDslError(
                "This SSD's default boxes aren't torchvision's. Give the whole module, which "
                "records them."
            )
        logits = head(maps, w / "head.classification_head", counts)
        deltas = head(maps, w / "head.regression_head", counts)

        centres, sides = np.split(np.vstack([boxes.reshape(-1, 4) for boxes in anchors]), 2, 1)
        with scope("decode", precision="fp32"):
            boxes = detection.decode(deltas / np.array([10.0, 10, 5, 5]), centres, sides)
            by_class = logits.softmax(2)[..., 1:].transpose(1, 2)
            scores, places = ops.topk(by_class, minimum(len(sides), limits.topk_candidates))
            labels = ops.arange(1, logits.shape[2])[:, None].expand(scores.shape)
            found = pick(boxes, places.flatten(1)), scores.flatten(1), labels.flatten(1)
        detection.add_objects(net, found, size, limits)
        net.metadata = {"task": "detect", "head": "retinanet", "classes": logits.shape[2]}
        return net


def vgg(x: Tensor, w: Weights) -> list[Tensor]:
    def convs(x: Tensor, w: Weights, *names: int, **geometry: Any) -> Tensor:
        for name in names:
            x = saved.activation(saved.conv(x, w / name, biased=True, **geometry), w / (name + 1))
        return x

    trunk, fifth = w / "features", w / "extra.0"
    x = convs(x, trunk, 0, 2)
    x = convs(saved.max_pool(x, trunk / 4, 2, 2), trunk, 5, 7)
    x = convs(saved.max_pool(x, trunk / 9, 2, 2), trunk, 10, 12, 14)
    x = convs(saved.max_pool(x, trunk / 16, 2, 2, ceil_mode=True), trunk, 17, 19, 21)
    with scope(w.prefix):
        maps = [ops.normalize(x) * w["scale_weight"][:, None, None]]
    x = convs(saved.max_pool(x, fifth / 0, 2, 2), fifth, 1, 3, 5)
    x = convs(saved.max_pool(x, fifth / "7.0", 3, 1, 1), fifth / 7, 1, padding=6, dilation=6)
    maps.append(convs(x, fifth / 7, 3))
    for name in reading.numbered(w / "extra")[1:]:
        x, extra = convs(maps[-1], w / "extra" / name, 0), w / "extra" / name
        maps.append(
            convs(x, extra, 2, stride=2) if int(name) < 3 else convs(x, extra, 2, padding=0)
        )
    return maps


def mobilenet(x: Tensor, w: Weights) -> list[Tensor]:
    """MobileNetV3-Large, which is cut inside its last strided block, after the expansion."""
    maps: list[Tensor] = []
    for half in (w / "features.0", w / "features.1"):
        for index in map(int, reading.numbered(half)):
            part, number = half / index, index + 13 * len(maps)
            act = ops.relu if 0 < number < 7 else ops.hardswish
            stride = 2 if number in (0, 2, 4, 7) or (maps and not index) else 1
            if "0.weight" in part:
                x = saved.conv_norm_act(x, part, act, stride, _LITE_EPS)
            elif "block" in part.children():
                y = mobile_v3_layers(x, part / "block", act, stride, _LITE_EPS)
                x = with_shortcut(x, y, part, stride)
            else:
                x = mobile_v3_layers(x, part, act, stride, _LITE_EPS)
        maps.append(x)
    for name in reading.numbered(w / "extra"):
        for index, stride in enumerate((1, 2, 1)):
            x = saved.conv_norm_act(x, w / "extra" / name / index, ops.relu6, stride, _LITE_EPS)
        maps.append(x)
    return maps


def head(maps: list[Tensor], w: Weights, counts: list[int]) -> Tensor:
    """A row for each default box. SSDlite's convolutions are separable."""
    results = []
    for level, x in enumerate(maps):
        if "weight" not in (part := w / "module_list" / level):
            x, part = saved.conv_norm_act(x, part / 0, ops.relu6, 1, _LITE_EPS), part / 1
        results.append(saved.conv(x, part, biased=True))
    with scope(w.prefix):
        return ops.cat(list(map(detection.by_anchor, results, counts)), dim=1)


def anchor_counts(w: Weights) -> list[int]:
    return [len(w.get(f"{n}.weight", w.get(f"{n}.1.weight"))) // 4 for n in w.children()]


def default_boxes(
    grids: list[Shape], image: Shape, aspect_ratios: Any, scales: Any, steps: Any, clip: bool
) -> list[Array]:
    """For each level, (rows, columns, boxes, 4): the centres and the sizes, in pixels."""
    levels, whole = [], np.array(image[::-1])
    for level, (grid, ratios) in enumerate(zip(grids, aspect_ratios, strict=False)):
        side, between = scales[level], math.sqrt(scales[level] * scales[level + 1])
        stretches = [math.sqrt(ratio) ** sign for ratio in ratios for sign in (1, -1)]
        sides = [(side, side), (between, between), *((side * s, side / s) for s in stretches)]
        step = steps[level] if steps else whole / grid[::-1]
        centres = (np.indices([int(n) for n in grid]).transpose(1, 2, 0)[..., ::-1] + 0.5) * step
        pair = centres[:, :, None], np.minimum(sides, 1 if clip else np.inf) * whole
        levels.append(np.concatenate(np.broadcast_arrays(*pair), axis=3, dtype=np.float32))
    return levels


def _layout(name: str, ssd: Ssd) -> Layout:
    def fits(w: Weights) -> bool:
        return "module_list" in (w / "head.regression_head").children() and ssd.stem in w

    return Layout(name, fits, ssd.network, trial=detection.TRIAL)


_SSD300 = Ssd(
    vgg,
    "backbone.features.0.weight",
    {"fixed_size": [300, 300], "size_divisible": 1}
    | {"image_mean": [0.48235, 0.45882, 0.40784], "image_std": [1 / 255] * 3},
    {
        "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        "scales": [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05],
        "steps": [8, 16, 32, 64, 100, 300],
        "clip": True,
    },
    Limits(0.01, 0.45, 200, 400),
)
_SSDLITE320 = Ssd(
    mobilenet,
    "backbone.features.0.0.0.weight",
    {"fixed_size": [320, 320], "size_divisible": 1, "image_mean": [0.5], "image_std": [0.5]},
    {
        "aspect_ratios": [[2, 3]] * 6,
        "scales": [0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1],
        "steps": None,
        "clip": True,
    },
    Limits(0.001, 0.55, 300, 300),
)
LAYOUTS = [_layout("SSD on VGG-16", _SSD300), _layout("SSDlite on MobileNetV3", _SSDLITE320)]
