"""Calling an engine on the GPU."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtdsl
from tests.support.checks import ROOT, assert_close, network
from trtdsl import Range, TrtDslError, ops
from trtdsl.engine import executor_of
from trtdsl.runtime import kernel_cache

pytestmark = pytest.mark.gpu

WEIGHT = (torch.arange(108.0) % 7 - 3).reshape(4, 3, 3, 3)


def truth(x):
    return F.relu(F.conv2d(torch.as_tensor(x).float().cpu(), WEIGHT, padding=1))


@pytest.fixture(scope="module")
def engine():
    net = network(lambda x: ops.relu(ops.conv2d(x, WEIGHT, padding=1)), ("n", 3, "h", "w"))
    shape = Range((1, 3, 4, 4), (2, 3, 16, 16), (4, 3, 64, 64))
    with net.build_engine(shape, "fp32", specialize=False) as built:
        yield built


@pytest.fixture
def x():
    return torch.randint(-9, 9, (2, 3, 16, 16)).float()


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyInterface:
    def __init__(self, tensor):
        self.owner, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


def test_results_are_of_the_inputs_kind(engine, x):
    assert isinstance(engine(x.numpy()), np.ndarray)
    assert [engine(y).device.type for y in (x, x.cuda())] == ["cpu", "cuda"]
    for y in (x.numpy(), x, x.cuda(), x.cuda().requires_grad_()):
        assert_close(engine(y), truth(x))


@pytest.mark.parametrize("wrap", [OnlyDlpack, OnlyInterface])
def test_other_device_arrays(engine, x, wrap):
    for y in (x.cuda(), x.cuda().mT.contiguous().mT, x.cuda().half()):
        assert_close(torch.as_tensor(engine(wrap(y)), device="cuda"), truth(x))


def test_other_float_types_and_views(engine, x):
    shifted = torch.cat([x.new_zeros(1), x.flatten()]).cuda()[1:].view(x.shape)
    for y in (x.half(), x.double(), x.mT.contiguous().mT):
        for given in (y, y.numpy(), y.cuda(), shifted):
            assert_close(engine(given), truth(x))


@pytest.mark.parametrize("place", [torch.Tensor.numpy, torch.Tensor.cuda])
def test_a_result_stays_valid(engine, x, place):
    results = [engine(place(x * k)) for k in range(1, 6)]
    engine(place(torch.randn(4, 3, 64, 64)))
    for k, result in enumerate(results, 1):
        assert_close(result, truth(x * k))


def test_large_arrays_on_the_host():
    engine = network(lambda x: x * 2, (600, 600)).build_engine(precision="fp32")
    x = torch.rand(600, 600)
    results = [engine(given) for given in (x, x.pin_memory(), x.double(), x.mT.contiguous().mT)]
    assert_close(results, [x * 2] * 4, 0)


def launches(engine):
    return sum(lane.graph_launches for lane in executor_of(engine).pool.lanes)


@pytest.mark.parametrize("place", [torch.Tensor.numpy, torch.Tensor.cuda])
def test_repeated_calls_go_through_a_cuda_graph(engine, x, place):
    before, given = launches(engine), place(x)
    for _ in range(10):
        given += 1
        assert_close(engine(given), truth(given))
    assert launches(engine) - before >= 7


def test_shapes_that_take_turns_keep_their_graphs():
    def two_layers(x):
        return ops.conv2d(ops.relu(ops.conv2d(x, WEIGHT)), WEIGHT.transpose(0, 1), padding=1)

    net = network(two_layers, (1, 3, "h", "w"))
    engine = net.build_engine(
        Range((1, 3, 4, 4), (1, 3, 8, 8), (1, 3, 512, 512)), "fp32", specialize=False
    )

    def graphs_in(sides):
        before = launches(engine)
        for side in sides:
            x = torch.rand(1, 3, side, side)
            assert_close(engine(x), net.evaluate(x), 1e-2)
        return launches(engine) - before

    graphs_in([4, 9, 16] * 30)
    assert graphs_in([4, 9, 16] * 2) == 6
    graphs_in([512, *[4, 9, 16] * 30])  # the large one moves the memory that all share
    assert graphs_in([16, 9, 4] * 2) == 6


def test_device_data_is_read_where_it_lies(engine, x):
    lane = executor_of(engine).pool.lanes[0]
    engine(x.numpy())
    staged = lane._pinned["x"].view(x.shape, np.dtype("float32")).copy()
    engine((x * 2).cuda())
    np.testing.assert_array_equal(lane._pinned["x"].view(x.shape, np.dtype("float32")), staged)


@pytest.mark.parametrize("explicit", [False, True])
def test_the_callers_stream_is_respected(engine, x, explicit):
    stream, source = torch.cuda.Stream(), x.cuda()
    late = torch.zeros_like(source)
    engine(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        late.copy_(source)
        result = None if explicit else engine(late)
    result = engine(late, stream=stream) if explicit else result
    with torch.cuda.stream(stream):
        assert_close((result + 0).cpu(), truth(x))


@pytest.mark.parametrize("busy", ["given", "current"])
def test_a_conversion_is_ordered_on_the_given_stream(engine, x, busy):
    stream, source = torch.cuda.Stream(), x.cuda().double()
    late = torch.zeros_like(source)
    engine(late, stream=stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream if busy == "given" else torch.cuda.current_stream()):
        torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(stream):
        late.copy_(source)
    result = engine(late, stream=stream)
    with torch.cuda.stream(stream):
        assert_close((result + 0).cpu(), truth(x))


def test_load_on_one_thread_and_run_on_others(engine, x, tmp_path):
    engine.save(tmp_path / "saved.engine")
    with ThreadPoolExecutor(4) as threads:
        loaded = threads.submit(trtdsl.load_engine, tmp_path / "saved.engine").result()
        sizes = range(4, 16)
        results = list(threads.map(lambda n: loaded(x[..., :n]), sizes))
    for n, result in zip(sizes, results, strict=True):
        assert_close(result, truth(x[..., :n]))


def test_compiled_kernels_are_cached_on_disk(engine, x):
    def as_in_a_new_process():
        kernel_cache._recent.cache_clear()
        assert_close(trtdsl.Engine(engine.plan)(x), truth(x))

    as_in_a_new_process()
    (entry,) = Path(os.environ["TRTDSL_CACHE"], "kernels").iterdir()
    assert entry.stat().st_size > 1000
    as_in_a_new_process()
    entry.write_bytes(entry.read_bytes()[:500])
    as_in_a_new_process()


def test_kernels_outlive_an_engine_without_keeping_it(engine, x):
    with trtdsl.Engine(engine.plan) as first:
        first(x)
        compiled, on_gpu = (
            executor_of(first).plan.kernels,
            weakref.ref(executor_of(first).plan.engine),
        )
    assert on_gpu() is None
    with trtdsl.Engine(engine.plan) as second:
        assert_close(second(x), truth(x))
        assert executor_of(second).plan.kernels is compiled


def test_the_kernels_of_shapes_that_came_once_are_let_go(engine, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_MOST_NEW_SHAPES", 3)
    loaded, xs = trtdsl.Engine(engine.plan), [torch.ones(1, 3, 5, n) for n in range(5, 13)]

    def plan_after_a_pass():
        assert_close(list(loaded.stream(xs)), [truth(x) for x in xs])
        return executor_of(loaded).plan

    first = executor_of(loaded).plan
    plan_after_a_pass()
    assert first.is_unloaded
    assert plan_after_a_pass() is plan_after_a_pass()


def test_weights_whose_owner_is_dropped_before_the_build(x):
    weight = WEIGHT.clone()
    net = network(lambda x: ops.relu(ops.conv2d(x, weight, padding=1)), x.shape)
    weight.zero_()
    weight = None
    gc.collect()
    assert_close(net.build_engine(precision="fp32", tf32=False)(x), truth(x))


def test_several_inputs_and_outputs():
    engine = network(lambda x, y: (x + y, x * y), ("n", 2), ("n", 2)).build_engine(precision="fp32")
    a, b = torch.rand(3, 2), torch.rand(3, 2)
    for results in (engine(a, y=b), engine({"y": b.cuda(), "x": a})):
        assert list(results) == ["out0", "out1"]
        assert_close(results, (a + b, a * b))
    with pytest.raises(TrtDslError, match="can't take"):
        engine(a, b[:2])
    assert_close(engine(a, b), (a + b, a * b))


def test_a_size_that_no_multiple_describes_is_refused_by_the_engine():
    def odd_only(x):
        return x + ops.interpolate(x[..., ::2], scale_factor=2)[..., 1:]

    engine = network(odd_only, (1, 1, "w")).build_engine(precision="fp32")
    assert engine(torch.ones(1, 1, 9)).shape == (1, 1, 9)
    with pytest.raises(TrtDslError, match="can't take"):
        engine(torch.ones(1, 1, 2))


_WITH_PYCUDA = """
import sys
import numpy as np
import pycuda.{start}, pycuda.driver as cuda, pycuda.gpuarray as gpuarray
import trtdsl

engine, x = trtdsl.load_engine(sys.argv[1]), np.load(sys.argv[2])
context, stream = cuda.Context.get_current(), cuda.Stream()
results = [engine(x), engine(gpuarray.to_gpu(x.astype(np.float16))).get()]
for _ in range(3):
    result = engine(gpuarray.to_gpu(x))
    assert isinstance(result, gpuarray.GPUArray)
    results.append(result.get())
pinned = cuda.pagelocked_empty_like(x)
pinned[:] = x
on_device = gpuarray.to_gpu_async(pinned, stream=stream)
result = engine(on_device, stream=stream)
results.append(result.get_async(stream))
stream.synchronize()
assert cuda.Context.get_current() == context and "torch" not in sys.modules
np.save(sys.argv[2], results)
"""


@pytest.mark.parametrize("start", ["autoinit", "autoprimaryctx"])
def test_pycuda(engine, x, start, tmp_path):
    pytest.importorskip("pycuda")
    engine.save(plan := tmp_path / "saved.engine")
    np.save(data := tmp_path / "data.npy", x.numpy())
    script = _WITH_PYCUDA.format(start=start)
    subprocess.run([sys.executable, "-c", script, plan, data], check=True, cwd=ROOT)
    assert_close(list(np.load(data)), [truth(x)] * 6)
