"""Classic TensorRT, on the cases that write_cases.py put in the folder TRTDSL_CLASSIC_CASES."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import trtdsl
from tests.support.distance import relative_error
from trtdsl import Network, Range, TrtDslError, ops
from trtdsl.backend.release import find_release
from trtdsl.engine import executor_of
from trtdsl.vision import Predictor

FOLDER = Path(os.environ.get("TRTDSL_CLASSIC_CASES", "none"))
CASES = {path: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore:The (engine's results|outputs .*) are not checked"),
    pytest.mark.skipif(not CASES, reason="TRTDSL_CLASSIC_CASES isn't set"),
]

QUICK = 0
"""The optimization level for whole models, which take minutes at the usual one."""

_IN_A_NEW_PROCESS = """
import sys, numpy, trtdsl
engine, data = trtdsl.load_engine(sys.argv[1]), numpy.load(sys.argv[2])
results = engine(*(data[key] for key in data if key.startswith("in")))
numpy.savez(sys.argv[3], *results.values())
"""


@pytest.mark.parametrize("name", ["yolo-plugin", "yolo-int8"])
def test_the_people_and_the_bus(name):
    if not (path := FOLDER / f"named/{name}.safetensors").exists():
        pytest.skip("the cases were written without TRTDSL_CHECKPOINTS")
    frame = np.load(FOLDER / "named/bus.npy")
    engine = trtdsl.load_network(path).build_engine(
        (1, *frame.shape), tensorrt="classic", optimization_level=QUICK
    )
    assert sorted(item.name for item in Predictor(engine)(frame)) == ["bus"] + ["person"] * 4


@pytest.mark.parametrize("path", CASES, ids=[case["name"] for case in CASES.values()])
def test_case(path, tmp_path):
    case, data = CASES[path], np.load(path.with_suffix(".npz"))
    inputs, wanted = ([data[k] for k in data if k.startswith(side)] for side in ("in", "out"))
    net = trtdsl.load_network(path.with_suffix(".safetensors"))
    shapes = {name: Range(*corners) for name, corners in case["shapes"].items()}
    level = QUICK if case["name"].startswith(("model", "quick")) else 3
    options = {"tf32": False, "tensorrt": "classic", "optimization_level": level}
    samples_a_volume = "grid_sample" in case["name"] and inputs[0].ndim == 5
    if samples_a_volume and "TensorRT 8" in str(find_release("classic")):
        with pytest.raises(TrtDslError, match="Volumes need"):
            net.build_engine(shapes, **options)
        return
    if case["name"].startswith("fp32: F.conv2d(x, y,"):  # 8.6's kernel for computed weights
        warnings.filterwarnings("ignore", "This engine can't be captured in a CUDA graph")
    with net.build_engine(shapes, case["precision"], **options) as engine:
        if case["name"].startswith("plugin"):
            engine.save(tmp_path / "e")
            files = tmp_path / "e", path.with_suffix(".npz"), tmp_path / "out.npz"
            subprocess.run([sys.executable, "-c", _IN_A_NEW_PROCESS, *files], check=True)
            results = list(np.load(files[2]).values())
        else:
            named = executor_of(engine).run_to_host(
                dict(zip(engine.inputs, inputs, strict=True)), 0xFF
            )
            results = [named[name] for name in engine.outputs]
    errors = [relative_error(result, due) for result, due in zip(results, wanted, strict=True)]
    assert all(error <= case["tolerance"] for error in errors), errors


def of_one_layer(function):
    net = Network()
    net.output("y", function(net.input("x", ("n", 2, 4, 4))))
    return net


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("ResizeNearest", {}, "'ResizeNearest_TRT'"),
        ("ResizeNearest_TRT", {"scales": 2}, "It has 'scale'"),
    ],
)
def test_a_misspelling_lists_the_real_names(name, fields, message):
    with pytest.raises(TrtDslError, match=message):
        of_one_layer(lambda x: ops.plugin(name, x, fields=fields)).build_engine(tensorrt="classic")


def test_a_missing_plugin_is_named():
    net = of_one_layer(lambda x: ops.resize_nearest_plugin(x, 2))
    plan = net.build_engine((1, 2, 4, 4), tensorrt="classic").plan
    with pytest.raises(TrtDslError, match="needs the plugin 'ResizeNowhere_TRT'"):
        trtdsl.Engine(plan.replace(b"ResizeNearest_TRT", b"ResizeNowhere_TRT"))(
            np.ones((1, 2, 4, 4))
        )


def test_ranges_threads_refit_and_the_timing_cache():
    first, second = (
        of_one_layer(lambda x, n=n: ops.conv2d(x, np.full((2, 2, 1, 1), n))) for n in (1.0, 2.0)
    )
    shapes = [(1, 2, 4, 4), Range((2, 2, 4, 4), (4, 2, 4, 4), (8, 2, 4, 4))]
    engine = first.build_engine(shapes, refittable=True, tensorrt="classic")
    batches = [np.ones((n, 2, 4, 4)) for n in (1, 5, 1, 8) * 5]
    assert all((y == 2).all() for y in engine.stream(batches))
    assert all((y == 4).all() for y in second.refit(engine).stream(batches))
    assert list(Path(os.environ["TRTDSL_CACHE"], "timings").iterdir())


def test_specializing_is_opt_in_and_follows_a_refit(tmp_path):
    first, second = (
        of_one_layer(lambda x, n=n: ops.conv2d(x, np.full((2, 2, 1, 1), n))) for n in (1.0, 2.0)
    )
    x, options = np.ones((3, 2, 4, 4)), {"refittable": True, "tensorrt": "classic"}

    def settled(engine, value):
        results = [engine(x) for _ in range(3)]
        engine.specialize()
        assert (np.stack([*results, engine(x)]) == value).all()
        return engine.last_program.shapes

    assert settled(first.build_engine(**options), 2) is None
    engine = first.build_engine(**options, specialize=True)
    assert settled(engine, 2) == (x.shape,)
    refitted = second.refit(engine)
    assert settled(refitted, 4) == (x.shape,)
    refitted.save(tmp_path / "a.trtdsl")
    loaded = trtdsl.load_engine(tmp_path / "a.trtdsl")
    assert (loaded(x) == 4).all()
    assert loaded.last_program.shapes == (x.shape,)
