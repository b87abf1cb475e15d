"""Engines under load, with several ranges, refitted, cached and pickled."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import trtdsl
from tests.support.checks import ROOT, assert_close, expected, network
from tests.support.randomise import randomise
from trtdsl import NoGpuError, Range, TrtDslError, models, ops
from trtdsl.compile import pipeline
from trtdsl.engine import executor_of
from trtdsl.program.shapes import choose_range
from trtdsl.runtime.overlap import overlapped
from weights.classic_unet import ClassicUNet

SMALL, LARGE = (
    Range((1, 3, 8, 8), (1, 3, 16, 16), (2, 3, 64, 64)),
    Range((1, 3, 32, 32), (1, 3, 96, 96), (1, 3, 128, 128)),
)


def trained(seed=0, **options):
    torch.manual_seed(seed)
    return randomise(
        ClassicUNet(**{"width": 8, "depth": 2} | options), torch.rand(2, 3, 32, 32), seed=seed
    )


def test_the_range_that_is_tuned_nearest_is_chosen():
    engine = models.unet(trained()).build_engine([SMALL, LARGE, (4, 3, 8, 8)], verify=False)
    shapes = [(1, 3, 33, 33), (1, 3, 60, 60), (2, 3, 60, 60), (4, 3, 8, 8)]
    assert [choose_range(engine.inputs, {"image": shape}) for shape in shapes] == [0, 1, 0, 2]
    with pytest.raises(TrtDslError, match=r"\(2, 3, 64, 64\) or \(1, 3, 32, 32\)"):
        engine(np.ones((2, 3, 96, 96)))


@pytest.mark.gpu
def test_several_ranges_through_the_streaming_interface():
    model = trained()
    engine = models.unet(model).build_engine([SMALL, LARGE], verify=False)
    xs = [torch.rand(1, 3, side, side) for side in (16, 96, 16, 128, 9) * 3]
    assert_close(list(engine.stream(iter(xs))), [expected(model, x) for x in xs], 1e-2)
    engine.close()
    with pytest.raises(TrtDslError, match="closed"):
        engine(xs[0])


def test_streaming_keeps_order_and_reads_only_a_little_ahead():
    taken = []
    results = overlapped(
        lambda n: time.sleep(0.002 * (n % 3)) or n, (taken.append(n) or n for n in range(10**9)), 3
    )
    assert [next(results) for _ in range(20)] == list(range(20))
    assert len(taken) <= 26


@pytest.mark.gpu
def test_running_out_of_memory_leaves_the_process_usable():
    net = network(lambda x: x.expand(-1, -1, x.shape[1] * 4096), ("n", "h", 1))
    engine = net.build_engine(Range((1, 1, 1), (1, 2, 1), (2**13, 64, 1)), "fp32", verify=False)
    with pytest.raises(TrtDslError, match="out of memory"):
        engine(np.ones((2**13, 64, 1)))
    assert (engine(np.ones((1, 2, 1))) == 1).all()


@pytest.mark.gpu
def test_a_gpu_that_is_not_there(tmp_path):
    network(ops.relu, (2,)).build_engine().save(tmp_path / "e")
    with pytest.raises(NoGpuError, match="no GPU 99"):
        trtdsl.load_engine(tmp_path / "e", device=99)(np.ones(2))


@pytest.mark.gpu
def test_a_plan_of_another_release_names_both():
    with pytest.raises(TrtDslError, match=r"RTX 1\.6.*built by TensorRT-RTX 1\.7"):
        trtdsl.load_engine(ROOT / "tests/formats/engine-1.engine")(np.ones((1, 1, 8, 8)))


def refittable(net, shape):
    try:
        return net.build_engine(shape, refittable=True, verify=False)
    except TrtDslError as error:
        if "CUDA error 222" in str(error):
            pytest.skip("this driver is too old for TensorRT-RTX to build refittable engines")
        raise


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 3, 32, 32), SMALL])
def test_refit(shape):
    old, new, x = trained(0, bilinear=False), trained(1, bilinear=False), torch.rand(1, 3, 32, 32)
    engine = refittable(models.unet(old), shape)
    refitted = pickle.loads(pickle.dumps(models.unet(new).refit(engine, verify=False)))
    assert_close([refitted(x), engine(x)], [expected(new, x), expected(old, x)], 1e-2)


@pytest.mark.gpu
def test_refit_refuses_what_it_cannot_do():
    net = models.unet(trained())
    with pytest.raises(TrtDslError, match="refittable=True"):
        net.refit(net.build_engine(SMALL, verify=False))
    engine = refittable(net, SMALL)
    for other in (models.unet(trained(classes=3)), net.update("up1.up", align_corners=False)):
        with pytest.raises(TrtDslError, match="more than its weights"):
            other.refit(engine)


def test_the_engine_cache(monkeypatch):
    builds, build_program = [], pipeline.build_program
    monkeypatch.setattr(pipeline, "build_program", lambda *a: builds.append(1) or build_program(*a))

    def count(seed=0, **options):
        models.unet(trained(seed)).build_engine(**{"shape": SMALL, "verify": False} | options)
        return len(builds)

    assert [
        count(),
        count(),
        count(1),
        count(precision="fp32"),
        count(shape=LARGE),
        count(cache=False),
    ] == [1, 1, 2, 3, 4, 5]
    for entry in Path(os.environ["TRTDSL_CACHE"], "engines").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [count(), count()] == [6, 6]


def test_a_change_to_trtdsls_own_code_is_a_miss(tmp_path):
    shutil.copytree(ROOT / "trtdsl", tmp_path / "trtdsl", ignore=shutil.ignore_patterns("*.pyc"))
    script = (
        "import sys; sys.modules['torch'] = None; import trtdsl; net = trtdsl.Network();"
        "net.output('y', -net.input('x', (4,))); net.build_engine()"
    )

    def entries():
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        return len(list(Path(os.environ["TRTDSL_CACHE"], "engines").iterdir()))

    assert [entries(), entries()] == [1, 1]
    with (tmp_path / "trtdsl/passes/speed/packing.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert entries() == 2


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(trtdsl.cache, "_MAX_BYTES", 2500)
    entries = [trtdsl.cache.CacheEntry("tests", n) for n in range(5)]
    for age, entry in enumerate(entries):
        entry.write(bytes(1000))
        os.utime(entry._path, (age, age))
    assert [entry.read() is not None for entry in entries] == [False, False, False, True, True]


def test_networks_and_engines_pickle():
    model, x = trained(), torch.rand(1, 3, 16, 16)
    net = pickle.loads(pickle.dumps(models.unet(model)))
    assert_close(net.evaluate(x), expected(model, x))
    engine = net.build_engine(SMALL, verify=False)
    assert pickle.loads(pickle.dumps(engine)).plan == engine.plan


@pytest.mark.gpu
def test_a_dropped_engine_frees_its_lanes():
    engine = network(ops.relu, (2,)).build_engine()
    pool = executor_of(engine).pool
    assert pool.lanes
    del engine
    gc.collect()
    assert not pool.lanes


_UNDER_POLYGRAPHY = """
import sys; sys.modules["trtdsl"] = None
import numpy, tensorrt_rtx; sys.modules["tensorrt"] = tensorrt_rtx
from polygraphy.backend.trt import EngineFromBytes, TrtRunner
with TrtRunner(EngineFromBytes(open("saved.engine", "rb").read())) as runner:
    numpy.save("y.npy", runner.infer({"image": numpy.load("x.npy")})["logits"])
"""


@pytest.mark.gpu
def test_a_saved_plan_runs_under_polygraphy(tmp_path):
    pytest.importorskip("polygraphy")
    model, x = trained(), torch.rand(1, 3, 32, 32)
    models.unet(model).build_engine(x.shape, verify=False).save(tmp_path / "saved.engine")
    np.save(tmp_path / "x.npy", x.numpy())
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    subprocess.run(
        [sys.executable, "-c", _UNDER_POLYGRAPHY], check=True, cwd=tmp_path, env=environment
    )
    assert_close(np.load(tmp_path / "y.npy"), expected(model, x), 1e-2)
