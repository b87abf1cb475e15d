"""Switching between programs on the GPU."""

import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import trtdsl
from tests.specializer.support import RANGE, A, B, C, builders, small, states
from tests.support.checks import assert_close, network
from tests.support.trained import TRAINED
from trtdsl import Range, TrtDslError, TrtDslWarning, ops
from trtdsl.engine import dispatcher_of, engine_of, executor_of
from trtdsl.specializer.dispatcher import Dispatcher

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    with small()[0].build_engine(RANGE) as engine:
        engine.specialize(A, B, C)
        engine.save(path := tmp_path_factory.mktemp("bundle") / "small.trtdsl")
    return path


def ran(engine, shape, place=torch.Tensor.cpu, seed=0):
    """The shapes of the program that gave PyTorch's result, or None for the dynamic plan."""
    x = torch.from_numpy(np.random.default_rng().random(shape, np.float32))
    assert_close(engine(place(x)), MODULES[seed](x), 1e-2)
    return engine.last_program.shapes and engine.last_program.shapes[0]


MODULES = [small(seed)[1] for seed in (0, 1)]


def test_a_shape_that_recurs_is_switched_in_and_others_are_not(monkeypatch):
    engine = small()[0].build_engine(RANGE)
    assert engine.last_program is None
    assert [ran(engine, (1, 3, 8, width)) for width in range(8, 40)] == [None] * 32
    assert states(engine) == {}
    deadline = time.monotonic() + 120
    while not ran(engine, B, torch.Tensor.cuda):
        assert time.monotonic() < deadline
    assert [ran(engine, shape) for shape in (B, A, B)] == [B, None, B]
    assert (engine.programs[1].calls, len(executor_of(engine).pool.lanes)) == (3, 1)

    again = small()[0].build_engine(RANGE)
    assert ran(again, B) == B
    assert not executor_of(again).is_loaded
    off = [small()[0].build_engine(RANGE, specialize=False)]
    monkeypatch.setenv("TRTDSL_SPECIALIZE", "0")
    for each in (*off, small()[0].build_engine(RANGE)):
        assert [ran(each, B) for _ in range(5)] == [None] * 5
        assert states(each) == {}


@pytest.mark.parametrize("name", TRAINED)
def test_the_one_line_on_a_real_checkpoint(checkpoints, name):
    net, x, wanted = TRAINED[name](checkpoints)
    engine = net.build_engine()
    results = [engine(x) for _ in range(3)]
    engine.specialize()
    results.append(engine(x))
    assert [each.calls for each in engine.programs] == [3, 1]
    for result in results:
        assert_close(result, wanted, 1e-2)
        if "yolo" in name:  # the boxes' coordinates drown the scores out
            scores = (..., slice(4, None)) if name == "yolov5n" else (0, slice(4, None))
            assert (result[scores] - wanted[scores]).abs().max() < 0.03


def test_a_bundle_is_at_full_speed_at_once_with_no_builder(bundle, monkeypatch):
    monkeypatch.setattr(sys, "executable", "")
    engine = trtdsl.load_engine(bundle)
    assert [ran(engine, shape) for shape in (A, B, (1, 3, 9, 9), C)] == [A, B, None, None]
    engine.specialize()
    assert ran(engine, C) == C
    assert ran(trtdsl.load_engine(bundle, specialize=False), A) is None


def test_a_plan_that_fails_its_check_is_never_used(monkeypatch):
    """The dynamic plan is another network's, so the two disagree, with no PyTorch to decide."""
    origin = dispatcher_of(small(1)[0].build_engine(RANGE, verify=False)).origin
    engine = engine_of(Dispatcher(executor_of(small()[0].build_engine(RANGE)), origin))
    monkeypatch.setitem(sys.modules, "torch", None)
    for _ in range(3):
        engine(np.ones(A, np.float32))
    with pytest.warns(TrtDslWarning, match="not used.*differs from the dynamic plan's"):
        engine.specialize()
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert [ran(engine, A) for _ in range(5)] == [None] * 5
    assert states(engine) == {A: "failed"}
    assert origin.cache_entry((A,)).read() is None


def test_a_builder_that_cannot_see_the_gpu_checks_nothing_so_gives_nothing(monkeypatch):
    engine = small()[0].build_engine(RANGE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(TrtDslError, match="doesn't find the"):
        engine.specialize(A)
    assert dispatcher_of(engine).origin.cache_entry((A,)).read() is None


def test_pytorch_decides_where_the_two_plans_differ():
    """The plan of the fixed shape is right, and the dynamic one is another network's."""
    origin = dispatcher_of(small(1)[0].build_engine(RANGE, verify=False)).origin
    engine = engine_of(Dispatcher(executor_of(small()[0].build_engine(RANGE)), origin))
    engine.specialize(A)
    assert ran(engine, A, seed=1) == A


@pytest.mark.parametrize("with_torch", [True, False])
def test_a_ranking(with_torch, monkeypatch):
    net = network(lambda x: ops.topk(x * 2 + 1, 3, 1), ("n", 50))
    engine, x = net.build_engine(precision="fp32", verify=False), torch.rand(2, 50)
    with monkeypatch.context() as patch:
        if not with_torch:
            patch.setitem(sys.modules, "torch", None)
        engine.specialize(x.shape)
    assert_close(engine(x), list(torch.topk(x * 2 + 1, 3, 1)))
    assert engine.last_program.shapes == ((2, 50),)


def test_the_least_used_make_room(bundle):
    engine = trtdsl.load_engine(bundle)
    sizes = [len(each.plan) for each in dispatcher_of(engine).fixed_programs().values()]
    engine.memory_budget = sum(sizes) - 1
    engine.specialize(A, B)
    assert [ran(engine, shape) for shape in [A] * 60 + [B] + [C] * 50][-51:] == [B] + [None] * 50
    engine.specialize()
    assert states(engine) == {A: "ready", B: "stored", C: "ready"}
    with pytest.raises(TrtDslError, match="made room for another"):
        engine.specialize(A, B, C)
    engine.memory_budget = 0
    assert [ran(engine, shape) for shape in (A, B, C)] == [None] * 3
    with pytest.raises(TrtDslError, match="memory budget"):
        engine.specialize(A)


def test_threads_across_switches_and_evictions(bundle):
    engine, done, seen = trtdsl.load_engine(bundle), threading.Event(), set()

    def call(place):
        while not done.is_set():
            seen.add(ran(engine, random.choice([A, B, C]), place))

    with ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(call, place) for place in [torch.Tensor.cpu, torch.Tensor.cuda] * 2]
        try:
            for _ in range(4):
                engine.memory_budget = None
                engine.specialize(A, B, C)
                time.sleep(0.2)
                engine.memory_budget = 0
                time.sleep(0.1)
        finally:
            done.set()
        assert [each.result() for each in calls] == [None] * 4
    assert seen == {None, A, B, C}


@pytest.mark.parametrize("specialized", [False, True])
def test_the_users_cuda_graph_outlives_switches_and_evictions(bundle, specialized):
    engine, x = trtdsl.load_engine(bundle), torch.rand(A, device="cuda")
    engine.memory_budget = None if specialized else 0
    engine(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = engine(x * 2) + engine(x)
        assert bool(engine.last_program.shapes) == specialized
        engine.memory_budget = None
        engine.specialize(B)  # which loads a plan, on another thread
        engine.memory_budget = 0
    assert ran(engine, (2, 3, 64, 64)) is None
    for _ in range(3):
        x.copy_(new := torch.rand(A))
        graph.replay()
        ran(engine, C, torch.Tensor.cuda)
        assert_close(y, MODULES[0](new * 2) + MODULES[0](new), 1e-2)


def test_a_capture_that_holds_the_first_call():
    engine = small()[0].build_engine(RANGE, verify=False)
    graph, x = torch.cuda.CUDAGraph(), torch.rand(B, device="cuda")
    with torch.cuda.graph(graph):
        y = engine(x)
    graph.replay()
    assert_close(y, MODULES[0](x.cpu()), 1e-2)


def test_a_call_that_runs_out_of_memory_takes_it_back_from_the_other_programs():
    net = network(lambda x: x.expand(-1, -1, x.shape[1] * 4096), ("n", "h", 1))
    engine = net.build_engine(Range((1, 1, 1), (1, 2, 1), (2**13, 64, 1)), "fp32", verify=False)
    engine.specialize((1, 2, 1))
    engine.specialize((1, 3, 1), wait=False)
    while not builders():
        time.sleep(0.01)
    with pytest.raises(TrtDslError, match="out of memory"):
        engine(np.ones((2**13, 64, 1)))
    assert not builders()
    with pytest.warns(TrtDslWarning, match="no memory to spare"):
        engine.specialize()
    assert (engine(np.ones((1, 2, 1))) == 1).all()
    assert set(states(engine).values()) == {"stored"}


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it fills the GPU")
def test_a_full_gpu_costs_only_the_speed():
    engine, filling = small()[0].build_engine(RANGE), []
    ran(engine, A)
    while (free := torch.cuda.mem_get_info()[0]) > 2**27:
        filling.append(torch.empty(max(free - 2**27, 2**24), dtype=torch.uint8, device="cuda"))
    try:
        assert [ran(engine, A) for _ in range(2)] == [None] * 2
        with pytest.warns(TrtDslWarning, match="no memory to spare"):
            engine.specialize()
        assert ran(engine, A) is None
    finally:
        filling.clear()
        torch.cuda.empty_cache()
    engine.specialize(A)
    assert ran(engine, A) == A


def test_no_old_weights_survive_a_refit():
    try:
        old = small(0)[0].build_engine(RANGE, refittable=True)
    except TrtDslError as error:
        if "CUDA error 222" in str(error):
            pytest.skip("this driver is too old for TensorRT-RTX to build refittable engines")
        raise
    old.specialize(A)
    new = small(1)[0].refit(old)
    assert [ran(new, A, seed=1) for _ in range(3)] == [None] * 3
    new.specialize()
    assert [ran(new, A, seed=1), ran(old, A)] == [A, A]
