"""The EAST text detector (Zhou et al., 2017) on VGG16, with its rotated boxes decoded.

python -m examples.east east_vgg16.pth photo.jpg

The keys are those of SakuraRiven/EAST's checkpoint.
"""

import math
import sys

from trtdsl import Network, Tensor, Weights, layers, load_weights, ops, scope
from trtdsl.vision import Predictor

STRIDE, REACH = 4, 512
"""The pixels of a cell, and how far from it a box's side can be."""


def unit(x: Tensor, conv: Weights, norm: Weights) -> Tensor:
    return ops.relu(layers.batch_norm(layers.conv(x, conv, padding="same"), norm))


def vgg16(x: Tensor, w: Weights) -> list[Tensor]:
    maps, index = [], 0
    for depth in (2, 2, 3, 3, 3):
        for _ in range(depth):
            x, index = unit(x, w / index, w / (index + 1)), index + 3
        x, index = ops.max_pool2d(x, 2), index + 1
        maps.append(x)
    return maps[1:]


def merge(maps: list[Tensor], w: Weights) -> Tensor:
    x = maps.pop()
    for n in range(1, 8):
        if n in (1, 3, 5):
            x = ops.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            x = ops.cat([x, maps.pop()], 1)
        x = unit(x, w / f"conv{n}", w / f"bn{n}")
    return x


def rotated_boxes(x: Tensor, w: Weights) -> Tensor:
    """(n, 6, cells): the centre, width, height, score and clockwise angle of each cell's box."""
    score, sides, turn = (layers.conv(x, w / f"conv{n}").flatten(2) for n in (1, 2, 3))
    with scope("decode", precision="fp32"):
        top, bottom, left, right = (sides.sigmoid() * REACH).split(1, 1)
        angle = (0.5 - turn.sigmoid()) * math.pi
        along, across = (right - left) / 2, (bottom - top) / 2
        cos, sin, cells = ops.cos(angle), ops.sin(angle), ops.arange(score.shape[2])
        centre_x = cells % x.shape[3] * STRIDE + along * cos - across * sin
        centre_y = cells // x.shape[3] * STRIDE + along * sin + across * cos
        return ops.cat([centre_x, centre_y, left + right, top + bottom, score.sigmoid(), angle], 1)


def east(w: Weights) -> Network:
    net = Network()
    maps = vgg16(net.input("image", ("n", 3, "32*h", "32*w")), w / "extractor.features")
    net.output("predictions", rotated_boxes(merge(maps, w / "merge"), w / "output"))
    net.metadata = {"task": "obb", "head": "cells", "classes": 1, "names": ["text"], "stride": 32}
    net.metadata |= {"size": 1024, "mean": 0.5, "std": 0.5}
    net.metadata |= {"score_threshold": 0.9, "iou_threshold": 0.2, "candidates": 3840}
    return net


if __name__ == "__main__":
    for found in Predictor(east(load_weights(sys.argv[1])))(sys.argv[2]):
        print(f"{found.score:.2f}", found.corners.round().tolist())
