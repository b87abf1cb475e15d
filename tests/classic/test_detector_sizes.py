"""The resize of torchvision's detectors, whose size TensorRT works out at run time."""

import math

import numpy as np

from tests.support.classic import NEEDS_CLASSIC
from trtdsl import Network, load_weights
from trtdsl.models.detection import corner, transform

pytestmark = NEEDS_CLASSIC


def test_the_default_range_builds_and_rounds_as_torchvision_does():
    net = Network()
    x, size = transform(
        net.input("image", ("n", 3, "h", "w")), load_weights({"unused": np.ones(1)})
    )
    net.output("pixels", x[..., :2, :2])
    net.output("corner", corner(size))
    engine = net.build_engine(tensorrt="classic", verify=False, optimization_level=0)
    for side in range(64, 400):
        for height, width in [(side, side * 5 // 4), (side * 2, side)]:
            scale = min(800 / min(height, width), 1333 / max(height, width))
            found = engine(np.zeros((1, 3, height, width), np.float32))["corner"]
            assert found[:2].tolist() == [math.floor(width * scale), math.floor(height * scale)]
