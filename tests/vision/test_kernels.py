"""Each of our kernels equals its plain form: emulated on the CPU, and on the GPU."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.emulator import emulating
from trtdsl.arrays import to_numpy
from trtdsl.graph.evaluate import evaluate
from trtdsl.runtime.executor import Executor
from trtdsl.vision import gpu_tiles, runs
from trtdsl.vision.channels import TO_FIRST, TO_LAST
from trtdsl.vision.layouts import Layout, rgb_on_host, upright
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.steps import Step
from trtdsl.vision.tasks import instances, task_for
from trtdsl.vision.tasks.task import View

random = np.random.default_rng


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def both(request):
    """Gives a step's results by its kernels, and by their plain forms."""

    def run(step, *inputs):
        if not isinstance(step, Step):
            step = Step(step, *((x.shape, x.dtype) for x in inputs))
        assert not step.program.stages.plans  # which NVRTC has compiled

        def named(given):
            return dict(zip(step.graph.inputs, given, strict=True))

        def reference(given):
            return {name: to_numpy(y) for name, y in evaluate(step.graph, named(given)).items()}

        plain = step(inputs, reference)
        if request.param == "emulated":
            with emulating():
                return step(inputs, reference), plain
        with Executor(step.program) as executor:
            return step(inputs, lambda x: executor.run_to_host(named(x), poison=0x7B)), plain

    return run


def assert_alike(results, plain, tolerance=0.0, share=0.0):
    """`share` of the whole numbers may differ, where a rounding decides them."""
    assert results.keys() == plain.keys()
    for name, y in results.items():
        assert (y.shape, y.dtype) == (plain[name].shape, plain[name].dtype)
        if y.dtype.kind == "f":
            np.testing.assert_allclose(y, plain[name], tolerance, tolerance, err_msg=name)
        else:
            assert (y != plain[name]).mean() <= share, name


def frames(*shape):
    return random(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turning_is_pillows(both, orientation):
    x, layout = frames(2, 9, 37, 3), Layout("bgr", orientation)
    results, plain = both(lambda x: {"y": upright(x, layout, False)}, x)
    image = Image.fromarray(x[1, ..., ::-1])
    image.getexif()[0x0112] = orientation
    assert_alike(results, plain)
    assert np.array_equal(results["y"][1], ImageOps.exif_transpose(image))
    assert np.array_equal(results["y"][1], rgb_on_host(x[1], layout))


@pytest.mark.parametrize(
    ("form", "code"),
    [
        ("nv12", cv2.COLOR_YUV2BGR_NV12),
        ("i420", cv2.COLOR_YUV2BGR_I420),
        ("grey", cv2.COLOR_GRAY2BGR),
    ],
)
def test_colours_are_opencvs(both, form, code):
    x, layout = frames(2, 15, 38), Layout(form)
    step = Step(lambda x: {"y": upright(x, layout, True)}, (("n", *layout.shape), "uint8"))
    results, plain = both(step, x)
    assert_alike(results, plain)
    assert abs(results["y"][1] - cv2.cvtColor(x[1], code).astype(int)).max() <= 1
    assert np.array_equal(results["y"][1, ..., ::-1], rgb_on_host(x[1], layout))


@pytest.mark.parametrize(
    ("channels", "fed", "options"),
    [
        (3, (32, 48), {"task": "detect", "size": (32, 48), "bgr": True}),
        (3, (32, 48), {"task": "detect", "size": (32, 48), "fit": "val"}),
        (1, (32, 48), {"task": "detect", "size": (32, 48), "fit": "stretch"}),
        (3, (24, 24), {"task": "classify", "size": (24, 24), "mean": (0.1, 0.2, 0.3)}),
        (3, (32, 64), {"size": (30, 50), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.6, 0.7)}),
        (1, (128, 128), {"mean": (0.4,), "std": (0.2,)}),
    ],
)
def test_preparing(both, channels, fed, options):
    task = task_for(Recipe(**options))
    step = Step(lambda x: {"y": task.before(x, channels, fed)}, ((2, "h", "w", 3), "uint8"))
    for size in ((1, 1), (17, 11), (75, 128), (96, 144 - 19)):
        assert_alike(*both(step, frames(2, *size, 3)), 1e-4)


@pytest.mark.parametrize(
    ("shape", "fed", "scale", "options"),
    [
        ((5, 32, 64), (32, 64), 1, {}),
        ((1, 8, 16), (32, 64), 0.25, {"threshold": 0.3}),
        ((3, 26, 57), (32, 64), 0.9999, {}),
        ((300, 4, 6), (16, 24), 0.25, {"size": (16, 24)}),
        ((3, 8, 8), (16, 16), 0.5, {"size": (13, 15)}),
        ((3, 64, 128), (32, 64), 2, {"task": "image", "mean": (0.4, 0.5, 0.6), "std": (0.2,)}),
        ((1, 16, 24), (16, 24), 1, {"task": "image", "size": (16, 24)}),
    ],
)
def test_masks_and_new_images(both, shape, fed, scale, options):
    def define(y):
        return task_for(Recipe(**options)).after({"y": y}, View((29, 43), fed, scale))

    y = random(0).normal(size=(2, *shape)).astype(np.float32)
    assert_alike(*both(define, y), share=1e-3)
    assert_alike(*both(define, np.zeros_like(y)))  # ties go to the first class


def predictions(recipe, count, more):
    """Crowded boxes, whose scores have ties. The last image has none."""
    draw = random(1).random
    boxes = np.concatenate([draw((3, count, 2)) * 70 - 3, draw((3, count, 2)) * 20 + 4], 2)
    scores = (draw((3, count, recipe.classes + (recipe.head == "anchors"))) ** 3).round(2)
    scores[2] = 0
    if recipe.head == "end2end":
        boxes[..., 2:] += boxes[..., :2]
        scores = np.stack([-np.sort(-scores[..., 0]), (draw((3, count)) * 3).round()], 2)
    x = np.concatenate([boxes, scores, draw((3, count, more)) * 70 - 3], 2).astype(np.float32)
    return x.transpose(0, 2, 1).copy() if recipe.head == "cells" else x


@pytest.mark.parametrize(
    ("count", "more", "options"),
    [
        (500, 0, {}),
        (500, 0, {"head": "anchors", "by_class": False, "fit": "stretch", "max_count": 7}),
        (500, 0, {"candidates": 50, "iou_threshold": 0.1}),
        (1500, 0, {"multi_label": True, "candidates": 2100, "score_threshold": 0.0, "fit": "val"}),
        (200, 4, {"head": "anchors", "task": "segment", "multi_label": True}),
        (200, 1, {"task": "obb", "iou_threshold": 0.4}),
        (200, 6, {"task": "pose", "kpt_shape": (2, 3)}),
        (5, 0, {"score_threshold": 0.0}),
        (40, 0, {"head": "end2end", "max_count": 30}),
        (40, 4, {"head": "end2end", "task": "pose", "kpt_shape": (2, 2)}),
    ],
)
def test_objects(both, count, more, options):
    recipe = Recipe(**{"task": "detect", "head": "cells", "classes": 3, "size": (64, 64)} | options)
    results, plain = both(
        lambda y: task_for(recipe).after({"y": y}, View((90, 131), (64, 64))),
        predictions(recipe, count, more),
    )
    assert_alike(results, plain, 1e-4)
    assert plain["count"][0] > 2 > plain["count"][2] + 1
    assert plain["complete"][0] == (options.get("candidates") != 50)


def test_instance_masks(both):
    step = task_for(Recipe("segment", "cells", size=(32, 48)))._steps((1, 5, 8, 12))
    prototypes, objects = (random(0).normal(size=s).astype("f") for s in ((1, 5, 8, 12), (1, 3, 7)))
    objects[0, :, :2] = (0, 0), (20, 7), (50, 90)
    results, plain = both(step, prototypes, objects, frames(70, 120), frames(32, 64))
    assert_alike(results, plain, share=1e-3)
    assert 0.2 < plain["masks"].mean() < 0.8


def test_objects_of_much_the_same_size_share_a_launch():
    spans = np.array([(10, 10)] * 200 + [(1000, 1800), (0, 0), (900, 1700)])
    groups = list(instances._groups(spans))
    assert sorted(row for rows, _ in groups for row in rows) == list(range(203))
    assert all((spans[rows] <= window).all() for rows, window in groups)
    assert len(groups) == 2


@pytest.mark.parametrize(
    ("given", "wanted", "order"),
    [
        ("float32", "float16", TO_LAST),
        ("float16", "float32", TO_FIRST),
        ("float16", "float32", None),
    ],
)
def test_conversions(both, given, wanted, order):
    x = random(0).normal(size=(2, 3, 5, 7)).astype(given)
    results, _ = both(runs._conversion(4, given, wanted, order), x)
    assert np.array_equal(results["y"], x.transpose(order or range(4)).astype(wanted))


def test_gathering_tiles(both):
    x = random(0).normal(size=(2, 3, 5, 9, 40)).astype(np.float32)
    places = np.array([(1, 0, 0, 0), (0, 3, 4, 20)], np.int32)
    results, plain = both(gpu_tiles._gather((4, 6, 35)), x, places)
    assert_alike(results, plain)
    assert np.array_equal(results["tiles"][0], x[1, :, :4, :6, :35])


@pytest.mark.parametrize("made", [(4, 6, 36), (2, 3, 9)])
def test_blending_a_tile(both, made):
    shapes = (2, 3, 5, 9, 40), (1, 3, *made), (1, 46)
    total, y, shares = (random(0).normal(size=shape).astype(np.float32) for shape in shapes)
    place = np.array([(1, 2, 1, 10)], np.int32)
    results, plain = both(gpu_tiles._blend((4, 6, 36), made), total, y, place, shares)
    assert_alike(results, plain, 1e-5)
    assert (results["sum"] != total).sum() == 3 * 3 * 6 * 30
