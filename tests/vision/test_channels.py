"""A channels-last model gives the masks and scores of its channels-first twin."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import assert_close, network
from trtdsl import ops
from trtdsl.vision import Predictor, for_frames
from trtdsl.vision.channels import ports_of
from trtdsl.vision.fitting import recipe_for
from trtdsl.vision.frames import preparation

FRAME = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
WEIGHT = torch.randn(5, 3, 3, 3, generator=torch.Generator().manual_seed(0))
PIXELS = torch.from_numpy(FRAME)[None] / 255
SCORES = F.conv2d(PIXELS.permute(0, 3, 1, 2), WEIGHT, padding=1)
SHAPES = pytest.mark.parametrize("shape", [("n", "h", "w", 3), (1, 12, 20, 3)])
ORDERS = pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 1, 2, 3)], ids=["last", "first"])


def segmenter(shape, order=(0, 2, 3, 1)):
    return network(
        lambda x: ops.conv2d(x.permute(0, 3, 1, 2), WEIGHT, padding=1).permute(order), shape
    )


@SHAPES
@ORDERS
def test_a_network(shape, order):
    net = segmenter(shape, order)
    assert (Predictor(net, reference=True)(FRAME).mask == SCORES[0].argmax(0).numpy()).all()
    assert len(for_frames(net).find(kind="permute")) == 1
    assert_close(preparation(net, {}).evaluate(FRAME[None]), PIXELS)


def test_an_engine_is_described_with_its_channels_first():
    engine = segmenter(("n", "h", "w", 3)).build_engine((1, 12, 20, 3))
    assert ports_of(engine)[0]["x"].ranges[0].opt == (1, 3, 12, 20)
    recipe = recipe_for(engine, {})
    assert (recipe.classes, recipe.size) == (5, (12, 20))


@pytest.mark.gpu
@SHAPES
@ORDERS
def test_an_engine(shape, order):
    engine = segmenter(shape, order).build_engine(None, "fp32", tf32=False)
    assert (Predictor(engine)(FRAME).mask == SCORES[0].argmax(0).numpy()).mean() > 0.99
