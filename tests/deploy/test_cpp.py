"""The C++ project and the example's plugin: compiled here, and run in tests/classic."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorrt_rtx_libs
from PIL import Image

from examples.yolo_plugin.detector import detector
from tests.backend.test_other_machines import gpus_of
from tests.support.checks import ROOT, network
from tests.support.cpp import PLUGIN, cmake, its_predictions, run, small_detector, unpacked_headers
from trtdsl import Range, load_engine, load_weights, models, ops
from trtdsl.deploy import stages
from trtdsl.deploy.cpp import write_project
from trtdsl.vision import Predictor, for_frames, read_image
from trtdsl.vision.tasks import task_for

FRAME = read_image(ROOT / "weights/textures.png")[100:175, 90:191] // np.uint8([1, 2, 3])
WEIGHTS = np.random.default_rng(0).normal(size=(4, 3, 3, 3))
WEIGHTS -= WEIGHTS.mean((1, 2, 3), keepdims=True)


def described(net, **metadata):
    net.metadata = metadata
    return net


def channels_last(x):
    return ops.conv2d(x.permute(0, 3, 1, 2), WEIGHTS, padding=1).permute(0, 2, 3, 1)


CASES = {
    "a UNet at any size": lambda: (models.load(ROOT / "weights/textures.safetensors"), None),
    "a detector at any size": lambda: (small_detector(), None),
    "a detector of one batch": lambda: (small_detector(), (2, 3, 64, 96)),
    "channels last": lambda: (network(channels_last, ("n", "h", "w", 3)), None),
    "one size": lambda: (network(lambda x: ops.conv2d(x, WEIGHTS, stride=2), (1, 3, 33, 33)), None),
    "a classifier": lambda: (
        described(
            network(lambda x: ops.conv2d(x, WEIGHTS).amax((2, 3)), (1, 3, 32, 32)), task="classify"
        ),
        None,
    ),
}


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CASES)
def test_the_plans_give_a_predictors_result(name, on_gpu, tmp_path):
    net, shape = CASES[name]()
    engine = net.build_engine(shape, "fp32", tf32=not on_gpu, verify=False, specialize=False)
    recipe = write_project(engine, tmp_path, {})
    parts = [load_engine(tmp_path / f"{part}.plan") for part in ("before", "model", "after")]
    networks = stages.before(engine, recipe), net, stages.after(engine, recipe)
    before, model, after = parts if on_gpu else [each.evaluate for each in networks]

    frames = FRAME[None].repeat(shape[0] if shape else 1, 0)
    given = {"frames": frames, "result": model(prepared := before(frames))}
    assert parts[1].inputs[next(iter(net.inputs))].ranges[0].holds(prepared.shape)
    assert all(x.ranges[0].holds(given[key].shape) for key, x in parts[2].inputs.items())
    outputs = after(**{key: given[key] for key in parts[2].inputs})
    outputs = outputs if isinstance(outputs, dict) else dict.fromkeys(parts[2].outputs, outputs)
    result = task_for(recipe).result({key: y[0] for key, y in outputs.items()}, FRAME)

    wanted = Predictor(net, reference=True, size=recipe.size)(FRAME)
    if recipe.task == "semantic":
        assert len(np.unique(wanted.mask)) > 1
        assert (result.mask != wanted.mask).mean() < 0.002
    elif recipe.task == "classify":
        np.testing.assert_allclose(result.scores, wanted.scores, atol=2e-3)
    else:
        assert [item.label for item in result] == [item.label for item in wanted] != []
        np.testing.assert_allclose([x.box for x in result], [x.box for x in wanted], atol=0.1)


def test_only_the_data_is_replaced(cli):
    net = small_detector()
    for_frames(net).build_engine((1, 90, 120, 3), verify=False).save("framed.engine")
    assert "letterboxed to 64x96" in cli("cpp", "framed.engine", "mine")
    assert [path.name for path in Path("mine").glob("*.plan")] == ["model.plan"]
    assert Path("mine/model.plan").read_bytes() == Path("framed.engine").read_bytes()

    Path("mine/main.cpp").write_text("edited")
    shapes = Range((1, 3, 32, 32), (1, 3, 64, 64), (1, 3, 64, 64))
    net.build_engine(shapes, verify=False).save("small.engine")
    assert "--frame size=" in cli("cpp", "small.engine", "mine", status=1)
    cli("cpp", "small.engine", "mine", "--frame", "size=32", "--frame", "bgr=True")
    assert Path("mine/main.cpp").read_text() == "edited"
    assert "bgr = true" in Path("mine/model.h").read_text()

    Path("CMakeLists.txt").write_text("another project's")
    assert "has its own 'CMakeLists.txt'" in cli("cpp", "framed.engine", ".", status=1)
    assert not Path("model.h").exists()


def test_every_plan_is_for_the_engines_card(cli):
    small_detector().build_engine((1, 3, 64, 96), compute_capability="7.5").save("t4.engine")
    cli("cpp", "t4.engine", "mine")
    assert [gpus_of(path.read_bytes()) for path in Path("mine").glob("*.plan")] == [1, 1, 1]


def test_the_plugins_plain_form():
    x = np.random.default_rng(0).random((2, 3, 32, 48), np.float32)
    np.testing.assert_allclose(small_detector().evaluate(x), its_predictions(x), atol=1e-3)


def test_the_example_is_yolov5(checkpoints):
    path, x = checkpoints / "yolov5n-coco.pt", np.random.rand(1, 3, 64, 96).astype(np.float32)
    wanted = models.yolo(path).evaluate(x)
    np.testing.assert_allclose(detector(load_weights(path)).evaluate(x), wanted, atol=1e-3)


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    return unpacked_headers(tmp_path_factory.mktemp("headers"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """As for classic TensorRT, since TensorRT-RTX's headers aren't public."""
    folder = tmp_path_factory.mktemp("project")
    engine = for_frames(small_detector()).build_engine(
        (1, 90, 120, 3), verify=False, tensorrt="rtx"
    )
    write_project(engine, folder, {})
    header = folder / "model.h"
    header.write_text(header.read_text().replace("#define MODEL_IS_RTX", ""))
    return folder


@pytest.mark.parametrize("release", ["v8.6.0", "v10.3.0", "v10.16", "v11.1"])
def test_it_compiles(release, headers, project):
    cuda = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "include")
    options = [
        "-std=c++17",
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DWITH_STANDARD_PLUGINS",
    ]
    sources = project / "engine.cpp", project / "main.cpp", *PLUGIN.glob("*.cpp")
    run("g++", *options, "-isystem", headers / release / "include", "-isystem", cuda, *sources)


@pytest.mark.usefixtures("no_gpu")
def test_cmake_builds_both(headers, project, tmp_path):
    """The one library at hand is TensorRT-RTX's, which has the entry points. None is called."""
    (library,) = Path(tensorrt_rtx_libs.__file__).parent.glob("libtensorrt_rtx.so.*")
    places = headers / "v11.1/include", library
    assert (cmake(PLUGIN, tmp_path / "plugin", *places) / "libyolo_layer.so").exists()
    program = cmake(project, tmp_path / "b", *places, "-DCMAKE_BUILD_TYPE=Debug") / "predict"
    assert (program.parent / "model.plan").exists()
    assert "Usage" in run(program, "--threads", status=1)
    assert "another image's name" in run(program, "a/x.ppm", "b/x.ppm", status=1)
    assert "none.so can't be loaded" in run(program, "--plugin", "none.so", "x.ppm", status=1)
    assert "CUDA failed" in run(program, "x.ppm", status=1)


COPY = """
#include <iostream>
#include "image.h"
#include "model.h"
int main(int, char** words) try {
    writeImage(words[2], readImage(words[1]));
    for (auto name : model::names) std::cout << name << '|';
} catch (std::exception const& error) { return std::cerr << error.what(), 1; }
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
def test_images_and_names(project, tmp_path):
    (source := tmp_path / "copy.cpp").write_text(COPY)
    program, given, copy = (tmp_path / name for name in ("copy", "given", "copy.ppm"))
    run("g++", "-std=c++17", "-I", project, source, project / "image.cpp", "-o", program)
    colour, grey = b"\n\r #" + FRAME.tobytes()[4:], FRAME[..., 0].tobytes()
    as_colour = np.frombuffer(colour, np.uint8).reshape(FRAME.shape)
    for content, wanted in [
        (b"P6\n101 75\n255\n" + colour, as_colour),
        (b"P6\r\n# made by GIMP\r\n101  75\r\n255\r\n" + colour, as_colour),
        (b"P5 101 75 255 " + grey, FRAME[..., :1].repeat(3, 2)),
    ]:
        given.write_bytes(content)
        assert run(program, given, copy) == '"a"\\|é??/|c\n|'
        assert (np.array(Image.open(copy)) == wanted).all()
    for content, message in [
        (b"P6\n101 75\n255\n" + colour[:-1], "cut off"),
        (b"P6\n101 75\n255", "cut off"),
        (b"P5\n99999999999 1\n255\n", "sides from 1 to 16384"),
        (b"P5\n1 1\n65535\n..", "values up to 255"),
        (b"\x89PNG", "build with OpenCV"),
    ]:
        given.write_bytes(content)
        assert message in run(program, given, copy, status=1)
