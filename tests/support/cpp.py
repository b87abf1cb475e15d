"""Building the C++ projects, against the headers in the archive TRTDSL_TENSORRT_HEADERS.

That has a folder for each release, such as v8.6.0/include. This module needs no PyTorch.
"""

import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from examples.yolo_plugin.detector import yolo_layer
from trtdsl import Network, ops

PLUGIN = Path(__file__).parents[2] / "examples/yolo_plugin"
ANCHORS = {8: np.array([[10.0, 13.0], [30.0, 16.0]]), 16: np.array([[33.0, 45.0], [59.0, 40.0]])}
FILTERS = {n: np.random.default_rng(n).normal(size=(16, 3, n, n)) * 1.5 / n for n in ANCHORS}
FILTERS = {n: w - w.mean((1, 2, 3), keepdims=True) for n, w in FILTERS.items()}
"""They sum to 0, so a letterbox's grey scores 0.25 and gives no ties above the threshold."""


def unpacked_headers(folder):
    if not (archive := os.environ.get("TRTDSL_TENSORRT_HEADERS")):
        pytest.skip("TRTDSL_TENSORRT_HEADERS isn't set")
    with tarfile.open(archive) as headers:
        headers.extractall(folder, filter="data")
    return folder


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), encoding="utf-8", capture_output=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stdout + done.stderr


def cmake(source, build, include, library, *options):
    places = f"-DTENSORRT_INCLUDE_DIR={include}", f"-DTENSORRT_LIBRARY={library}"
    run("cmake", "-S", source, "-B", build, *places, *options)
    run("cmake", "--build", build, "--parallel", "2")
    return build


def small_detector():
    """Two levels of two anchors and three classes, each decoded by the example's plugin."""
    net = Network()
    x = net.input("image", ("n", 3, "16*h", "16*w"))
    rows = [yolo_layer(ops.conv2d(x, FILTERS[n], stride=n), ANCHORS[n], n) for n in ANCHORS]
    net.output("predictions", ops.cat(rows, dim=1))
    net.metadata = {"task": "detect", "head": "anchors", "classes": 3, "stride": 16}
    net.metadata |= {"size": [64, 96], "names": ['"a"\\', "é??/", "c\n"], "candidates": 256}
    net.metadata |= {"score_threshold": 0.33}
    return net


def its_predictions(x):
    """By YOLOv5's formulas, in NumPy."""
    rows = []
    for n, anchors in ANCHORS.items():
        batch, height, width = len(x), x.shape[2] // n, x.shape[3] // n
        maps = np.einsum("bchiwj,ocij->bhwo", x.reshape(batch, 3, height, n, width, n), FILTERS[n])
        y = 1 / (1 + np.exp(-maps.reshape(batch, height, width, 2, 8).transpose(0, 3, 1, 2, 4)))
        y[..., :2] = (2 * y[..., :2] - 0.5 + np.stack(np.indices((height, width))[::-1], 2)) * n
        y[..., 2:4] = (2 * y[..., 2:4]) ** 2 * anchors[:, None, None]
        rows.append(y.reshape(batch, -1, 8))
    return np.concatenate(rows, 1)
