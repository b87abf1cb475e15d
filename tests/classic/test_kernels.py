"""Kernels as stages round the plans of classic TensorRT: the user's own, and Predictor's."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import trtdsl
from examples import yolo_decode_kernel as example
from tests.support.classic import ON_CLASSIC, QUICK, WEIGHTS
from tests.support.cpp import run
from trtdsl import Network, Range, ops
from trtdsl.vision import Predictor, run_tiled

NAMED = Path(os.environ.get("TRTDSL_CLASSIC_CASES", "none"), "named")
pytestmark = ON_CLASSIC
CUBE = """
__global__ void cube(const float* x, float* y, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = x[at] * x[at] * x[at];
}
"""
MIX = np.random.default_rng(0).normal(0, 0.5, (3, 3)).astype(np.float32)


def case(name):
    if not (path := NAMED / name).exists():
        pytest.skip(f"TRTDSL_CLASSIC_CASES has no {name}")
    return path


def mixed(x):
    return np.tanh(np.einsum("oc,nchw->nohw", MIX, x))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_a_kernel_between_plans(precision, tolerance):
    net = Network()
    skip = ops.tanh(ops.conv2d(net.input("x", ("n", 3, "h", "w")), MIX[..., None, None]))
    cubed = ops.kernel(CUBE, skip, plain=lambda x: x * x * x)
    net.output("y", ops.tanh(ops.conv2d(cubed, MIX[..., None, None])) + skip)
    shapes = Range((1, 3, 2, 2), (1, 3, 16, 16), (2, 3, 64, 64))
    engine = net.build_engine(shapes, precision, **QUICK)
    for seed, shape in enumerate([(1, 3, 16, 16)] * 3 + [(2, 3, 7, 33)] * 3 + [(1, 3, 16, 16)]):
        x = np.random.default_rng(seed).random(shape, np.float32)
        np.testing.assert_allclose(engine(x), mixed(mixed(x) ** 3) + mixed(x), atol=tolerance)


def test_the_example_in_a_new_process(tmp_path):
    example.detector().build_engine((1, 3, 64, 96), "fp32", **QUICK).save(tmp_path / "a.trtdsl")
    printed = run(sys.executable, "-m", example.__name__, "run", tmp_path / "a.trtdsl")
    sums = np.random.default_rng(0).normal(0, 0.1, (21, 3, 8, 8)).sum((1, 2, 3))
    p = 1 / (1 + np.exp(-sums[14:]))
    wanted = [*(2 * p[:2] - 0.5 + (11, 7)) * 8, *4 * p[2:4] ** 2 * (33, 23), *p[4:]]
    np.testing.assert_allclose(json.loads(printed), wanted, rtol=1e-4)


def test_a_frame_to_boxes():
    frame, wanted = np.load(case("bus.npy")), np.load(case("bus-boxes.npy"))
    engine = trtdsl.load_network(case("yolo.safetensors")).build_engine((1, 3, 640, 480), **QUICK)
    for result in Predictor(engine).stream([frame] * 8):
        assert sorted(item.name for item in result) == ["bus"] + ["person"] * 4
        np.testing.assert_allclose(sorted(item.box for item in result), wanted, atol=2)


@pytest.mark.parametrize("name", ["textures-small", "textures-tiled"])
def test_a_frame_to_a_mask(name):
    shapes = Range((1, 1, 8, 8), (1, 1, 96, 96), (1, 1, 96, 96))
    net, saved = trtdsl.models.load(WEIGHTS / "textures.safetensors"), np.load(case(f"{name}.npz"))
    mask = Predictor(net.build_engine(shapes, **QUICK))(saved["frame"]).mask
    assert len(np.unique(saved["mask"])) > 1
    assert (mask != saved["mask"]).mean() < 0.005


def test_a_volume_in_tiles():
    net = Network()
    net.output("y", ops.conv3d(net.input("x", (1, 3, 8, 8, 8)), MIX[..., None, None, None]))
    x = np.random.default_rng(0).random((1, 3, 19, 8, 30), np.float32)
    engine = net.build_engine(precision="fp32", **QUICK)
    for budget in (None, 50_000):
        result = run_tiled(engine, x, memory_budget=budget)
        np.testing.assert_allclose(result, np.einsum("oc,ncdhw->nodhw", MIX, x), atol=1e-5)
