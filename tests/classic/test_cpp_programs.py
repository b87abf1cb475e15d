"""The C++ project and the example's plugin, run on classic TensorRT. They need no cases."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtdsl
from tests.support.classic import ON_CLASSIC, QUICK, WEIGHTS
from tests.support.cpp import PLUGIN, cmake, its_predictions, run, small_detector, unpacked_headers
from trtdsl import Range
from trtdsl.backend.release import find_release
from trtdsl.deploy.cpp import write_project
from trtdsl.runtime.cuda import find_gpu
from trtdsl.vision import for_frames, read_image

pytestmark = ON_CLASSIC
SIZES = [(75, 101), (64, 96), (120, 70), (75, 101), (9, 128), (128, 128)]


@pytest.fixture(scope="module")
def tensorrt(tmp_path_factory):
    """The headers of the release that pip installed, and its library."""
    major, minor, *_ = find_release("classic").trt.__version__.split(".")
    folders = unpacked_headers(tmp_path_factory.mktemp("headers")).glob(f"v{major}.{minor}*")
    package = importlib.util.find_spec("tensorrt_libs") or importlib.util.find_spec("tensorrt")
    return next(folders) / "include", Path(package.origin).with_name(f"libnvinfer.so.{major}")


@pytest.fixture(scope="module")
def library(tensorrt, tmp_path_factory):
    own = "-DCMAKE_CUDA_ARCHITECTURES={}{}".format(*find_gpu().capability)
    path = cmake(PLUGIN, tmp_path_factory.mktemp("plugin"), *tensorrt, own) / "libyolo_layer.so"
    trtdsl.plugins.load_library(path)
    return path


def written(folder, sizes):
    photo = read_image(WEIGHTS / "textures.png") // np.uint8([1, 2, 3])
    paths = [folder / f"{n}.ppm" for n in range(len(sizes))]
    for n, (height, width) in enumerate(sizes):
        Image.fromarray(photo[11 * n :, 19 * n :][:height, :width]).save(paths[n])
    return paths


def program_for(engine, tensorrt, folder):
    write_project(engine, folder, {})
    return cmake(folder, folder / "build", *tensorrt, "-DCMAKE_BUILD_TYPE=Debug") / "predict"


def results_of(program, images, *options):
    printed = run(program, "--threads", 3, "--output", program.parent / "out", *options, *images)
    found = {result["image"]: result for result in map(json.loads, printed.splitlines())}
    return [found[str(path)] for path in images]


def test_masks(tensorrt, tmp_path):
    shapes = Range((1, 1, 8, 8), (1, 1, 64, 64), (1, 1, 128, 128))
    net, images = trtdsl.models.load(WEIGHTS / "textures.safetensors"), written(tmp_path, SIZES)
    engine = net.build_engine(shapes, "fp32", **QUICK)
    program = program_for(engine, tensorrt, tmp_path / "project")
    for path, result in zip(images, results_of(program, images), strict=True):
        grey = read_image(path) @ np.float32([0.299, 0.587, 0.114]) / 255
        (wanted,) = engine(grey[None, None]).argmax(1)
        assert (np.array(Image.open(result["file"])) != wanted).mean() < 0.001
    assert len(np.unique(wanted)) > 1
    Image.new("RGB", (129, 8)).save(large := tmp_path / "large.ppm")
    printed = run(program, "--output", tmp_path, large, images[0], status=1)
    assert "is 1x8x129x3, but the engine takes 1x1x1x3 to 1x128x128x3" in printed
    assert "0.ppm.result.pgm" in printed


_IN_A_NEW_PROCESS = """
import sys, numpy, trtdsl
for library in sys.argv[3:]:
    trtdsl.plugins.load_library(library)
numpy.save(sys.argv[2], trtdsl.load_engine(sys.argv[1])(numpy.load(sys.argv[2])))
"""


def test_your_own_plugin_in_a_new_process(library, tmp_path):
    shapes = Range((1, 3, 16, 16), (1, 3, 64, 96), (2, 3, 96, 96))
    small_detector().build_engine(shapes, "fp32", **QUICK).save(saved := tmp_path / "a.engine")
    x = np.random.default_rng(0).random((2, 3, 32, 48), np.float32)
    np.save(data := tmp_path / "x.npy", x)
    python = sys.executable, "-c", _IN_A_NEW_PROCESS, saved, data
    assert "needs the plugin 'YoloLayer'" in run(*python, status=1)
    run(*python, library)
    np.testing.assert_allclose(np.load(data), its_predictions(x), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        (None, [(75, 101)] * 4),
        ((1, 3, 64, 96), SIZES),
        (Range((1, 3, 16, 16), (1, 3, 64, 96), (2, 3, 96, 96)), SIZES),
    ],
    ids=["an engine of frames", "a fixed shape", "dynamic shapes"],
)
def test_boxes_by_your_own_plugin(shape, sizes, tensorrt, library, tmp_path):
    frames = Range(*((1, *pick(sizes, axis=0).tolist(), 3) for pick in (np.min, np.max, np.max)))
    framed = for_frames(small_detector()).build_engine(frames, "fp32", **QUICK)
    engine = small_detector().build_engine(shape, "fp32", **QUICK) if shape else framed
    program, images = program_for(engine, tensorrt, tmp_path / "project"), written(tmp_path, sizes)
    assert "needs the plugin 'YoloLayer'" in run(program, images[0], status=1)
    names = engine.metadata["names"]
    for path, result in zip(images, results_of(program, images, "--plugin", library), strict=True):
        wanted = {name: y[0] for name, y in framed(read_image(path)[None]).items()}
        found, count = result["objects"], wanted["count"]
        assert [x["name"] for x in found] == [names[n] for n in wanted["labels"][:count]] != []
        np.testing.assert_allclose([x["score"] for x in found], wanted["scores"][:count], atol=1e-5)
        np.testing.assert_allclose([x["box"] for x in found], wanted["boxes"][:count], atol=1e-2)
