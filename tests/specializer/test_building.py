"""Building plans of fixed shapes in the background, which needs no GPU."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import trtdsl
from tests.specializer.support import RANGE, A, B, builders, small, states
from tests.support.checks import ROOT, network
from trtdsl import TrtDslError, TrtDslWarning, ops
from trtdsl.engine import dispatcher_of
from trtdsl.runtime.cuda import has_gpu

DONE = "ready" if has_gpu() else "stored"


def soon(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_a_shape_gets_a_real_plan_with_its_own_rewrites_and_it_is_cached(monkeypatch):
    engine = small()[0].build_engine(RANGE, verify=False)
    engine.specialize(A)
    dynamic, fixed = engine.programs
    assert (dynamic.shapes, fixed.shapes, fixed.state) == (None, (A,), DONE)
    assert "packed_stem" in set(fixed.rewrites) - set(dynamic.rewrites)
    (program,) = dispatcher_of(engine).fixed_programs().values()
    assert trtdsl.Engine(program.plan).outputs["out0"].shape == (1, 4, 16, 16)
    assert states(pickle.loads(pickle.dumps(engine))) == {A: "stored"}

    monkeypatch.setattr(sys, "executable", "")
    small()[0].build_engine(RANGE, verify=False).specialize({"x": A})
    for seed, options in [(1, {}), (0, {"precision": "fp32"}), (0, {"cache": False})]:
        with pytest.raises(TrtDslError, match="can't start Python"):
            small(seed)[0].build_engine(RANGE, verify=False, **options).specialize(A)


def test_a_builder_that_crashes_is_reported_and_can_be_tried_again():
    engine = small()[0].build_engine(RANGE, verify=False)
    engine.specialize(A, wait=False)
    soon(builders)[0].kill()
    with pytest.warns(TrtDslWarning, match=r"\(1, 3, 16, 16\) is not used.*status -9"):
        engine.specialize()
    assert states(engine) == {A: "failed"}
    engine.specialize(A)
    assert states(engine) == {A: DONE}


@pytest.mark.parametrize("drop", [False, True])
def test_closing_or_dropping_an_engine_stops_its_build(drop, tmp_path):
    engine = small()[0].build_engine(RANGE, verify=False)
    engine.specialize(A, B, wait=False)
    (process,) = soon(builders)
    if drop:
        del engine
    else:
        engine.close()
        with pytest.raises(TrtDslError, match="closed"):
            engine.specialize(A)
        assert set(states(engine).values()) == {"stored"}
        engine.save(tmp_path / "a.trtdsl")
    assert not process.is_running()
    assert not builders()


def test_what_python_prints_as_it_starts_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    engine = small()[0].build_engine(RANGE, verify=False)
    engine.specialize(A)
    assert states(engine) == {A: DONE}


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_fork_in_mid_build_can_build_too():
    engine = small()[0].build_engine(RANGE, verify=False)
    engine.specialize(A, wait=False)
    soon(builders)
    child = multiprocessing.get_context("fork").Process(
        target=engine.specialize, args=[A], daemon=True
    )
    child.start()
    child.join(60)
    engine.specialize()
    assert (child.exitcode, states(engine)) == (0, {A: DONE})


def test_more_shapes_than_an_engine_runs_are_refused():
    with pytest.raises(TrtDslError, match="16 fixed shapes at most"):
        small()[0].build_engine(verify=False).specialize(*((1, 3, 8, n) for n in range(1, 18)))


_UNGUARDED = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
sys.modules["torch"] = None
import trtdsl
print("started", flush=True)
engine = trtdsl.load_network("tests/formats/network-1.safetensors").build_engine()
engine.specialize((1, 1, 8, 8), wait=False)
if input() == "wait":
    try:
        print("waiting", flush=True)
        engine.specialize()
    except KeyboardInterrupt:
        print("interrupted")
        engine.specialize()
    print(engine.programs[1].state)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the signals are POSIX's")
@pytest.mark.parametrize("end", ["exit", "kill", "interrupt"])
def test_a_script_with_no_guard_and_no_pytorch_that_ends_in_mid_build(end, tmp_path):
    (script := tmp_path / "script.py").write_text(_UNGUARDED)
    path = os.pathsep.join([str(ROOT), *sys.path])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, script],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path},
        text=True,
        start_new_session=True,
        **pipes,
    ) as user:
        (builder,) = soon(lambda: builders(user.pid))
        assert user.stdout.readline() == "started\n"
        if end == "kill":
            user.kill()
        else:
            print("wait" if end == "interrupt" else "", file=user.stdin, flush=True)
        if end == "interrupt":
            assert user.stdout.readline() == "waiting\n"
            os.killpg(user.pid, signal.SIGINT)  # as a terminal sends it
        printed, errors = user.communicate(timeout=120)
    assert (user.returncode, errors) == (-9 if end == "kill" else 0, "")
    assert printed.split() == (["interrupted", DONE] if end == "interrupt" else [])
    soon(lambda: not builder.is_running() or builder.status() == psutil.STATUS_ZOMBIE)
    entries = list(Path(os.environ["TRTDSL_CACHE"], "engines").iterdir())
    assert len(entries) == (2 if end == "interrupt" else 1)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((3, 3, 16, 16), "but the engine takes"),
        ((16, 16), "but the engine takes"),
        ({"y": A}, "a shape for each of 'x'"),
        (RANGE, "must be whole numbers"),
        (1, "must be whole numbers"),
    ],
)
def test_a_bad_shape_is_refused_at_once(shape, message):
    engine = small()[0].build_engine(RANGE, verify=False)
    with pytest.raises(TrtDslError, match=message):
        engine.specialize(A, shape)
    assert states(engine) == {}


def test_shapes_that_do_not_go_together_are_refused_at_once():
    engine = network(lambda x, y: x + y, ("n", 2), ("n", 2)).build_engine(verify=False)
    with pytest.raises(TrtDslError, match="dimension 0 2"):
        engine.specialize({"x": (2, 2), "y": (3, 2)})


def test_an_engine_without_its_network_says_so(tmp_path):
    small()[0].build_engine(RANGE, verify=False).save(path := tmp_path / "plain.engine")
    with pytest.raises(TrtDslError, match="doesn't have its network"):
        trtdsl.load_engine(path).specialize(A)
    with pytest.raises(TrtDslError, match="no bundle"):
        trtdsl.load_engine(path, specialize=True)
    with pytest.warns(TrtDslWarning, match="plain plan"):
        trtdsl.load_engine(path).save(tmp_path / "a.trtdsl")
    assert trtdsl.load_engine(tmp_path / "a.trtdsl").plan == path.read_bytes()


def test_an_engine_of_a_fixed_shape_has_nothing_to_add():
    engine = network(ops.relu, ("n", 2)).build_engine((3, 2), verify=False)
    engine.specialize((3, 2))
    assert [each.shapes for each in engine.programs] == [((3, 2),)]


def test_bad_settings(monkeypatch):
    net = network(ops.relu, ("n", 2))
    for budget in (-1, "1GB", float("nan")):
        with pytest.raises(TrtDslError, match="number of bytes"):
            net.build_engine(verify=False).memory_budget = budget
    monkeypatch.setenv("TRTDSL_SPECIALIZE", "maybe")
    with pytest.raises(TrtDslError, match="0 or 1"):
        net.build_engine(verify=False)
