"""examples/east.py, against the same network in PyTorch and OpenCV's rotations."""

import itertools
import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.vgg import make_layers

from examples.east import east
from tests.support.checks import assert_close, expected
from tests.support.randomise import randomise
from trtdsl import load_weights
from trtdsl.vision import Predictor

FRAME = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
IMAGE = torch.from_numpy(FRAME).permute(2, 0, 1)[None] / 127.5 - 1


class ThinEast(nn.Module):
    def __init__(self):
        super().__init__()
        plan = [item for depth in (2, 2, 3, 3, 3) for item in (*[8] * depth, "M")]
        self.extractor = nn.ModuleDict({"features": make_layers(plan, batch_norm=True)})
        self.merge, self.output = nn.ModuleDict(), nn.ModuleDict()
        for n in range(1, 8):
            inputs, side = (16, 1) if n in (1, 3, 5) else (8, 3)
            self.merge[f"conv{n}"] = nn.Conv2d(inputs, 8, side, padding=side // 2)
            self.merge[f"bn{n}"] = nn.BatchNorm2d(8)
        for n, channels in enumerate((1, 4, 1), 1):
            self.output[f"conv{n}"] = nn.Conv2d(8, channels, 1)

    def forward(self, x):
        steps = itertools.accumulate(self.extractor.features, lambda x, f: f(x), initial=x)
        *skips, x = [y for index, y in enumerate(steps) if index in (14, 24, 34, 44)]
        for n in range(1, 8):
            if n in (1, 3, 5):
                x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
                x = torch.cat([x, skips.pop()], 1)
            x = self.merge[f"bn{n}"](self.merge[f"conv{n}"](x)).relu()
        return [head(x).sigmoid() for head in self.output.values()]


@pytest.fixture(scope="module")
def model():
    model = randomise(ThinEast(), IMAGE)
    model.output.conv2.bias.data -= 4.5  # boxes of a few cells
    return model


def check_boxes(found, model):
    """A cell's box is upright around the cell, and then turned about it, against the clock."""
    score, sides, turn = (y[0].numpy() for y in expected(model, IMAGE))
    assert 5 < len(found) < score.size / 2
    assert found[0].score == pytest.approx(score.max(), abs=1e-4)
    for box in found:
        _, row, column = np.unravel_index(abs(score - box.score).argmin(), score.shape)
        (top, bottom, left, right), x, y = sides[:, row, column] * 512, 4.0 * column, 4.0 * row
        upright = np.array([[-left, -top], [right, -top], [right, bottom], [-left, bottom]])
        degrees = math.degrees((turn[0, row, column] - 0.5) * math.pi)
        corners = cv2.transform(upright[None] + (x, y), cv2.getRotationMatrix2D((x, y), degrees, 1))
        np.testing.assert_allclose(box.corners, corners[0], atol=0.02)


def test_the_boxes(model):
    net = east(load_weights(model.state_dict()))
    assert_close(net.evaluate(IMAGE)[:, 4], expected(model, IMAGE)[0].flatten(1))
    check_boxes(Predictor(net, reference=True, size=(64, 96), score_threshold=0.1)(FRAME), model)
    assert net.build_engine(IMAGE.shape).outputs["predictions"].shape == (1, 6, 16 * 24)


@pytest.mark.gpu
def test_on_the_gpu(model):
    net = east(load_weights(model.state_dict()))
    assert_close(net.build_engine(None, "fp32", tf32=False)(IMAGE), net.evaluate(IMAGE), 1e-4)
