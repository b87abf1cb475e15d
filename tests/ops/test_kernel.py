"""`ops.kernel`: the user's CUDA C as a stage of a program."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtdsl
from examples import yolo_decode_kernel as example
from tests.support.checks import ROOT, assert_close, network, run_poisoned
from tests.support.emulator import emulating
from trtdsl import Range, TrtDslError, TrtDslWarning, ops
from trtdsl.engine import executor_of
from trtdsl.program.stages import KernelStage
from trtdsl.runtime.staged import placed

CUBE = """
__global__ void cube(const float* x, float* y, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = x[at] * x[at] * x[at];
}
"""
WEIGHT = np.random.default_rng(0).normal(0, 0.3, (3, 3, 3, 3)).astype(np.float32)
SHAPES = Range((1, 3, 2, 2), (1, 3, 16, 16), (2, 3, 64, 64))


def cube(x, source=CUBE, **options):
    return ops.kernel(source, x, plain=lambda x: x * x * x, **options)


def between_layers(x, F=ops, cube=cube, weight=WEIGHT):
    """A skip passes two kernels, and one kernel's result is an output too."""
    skip = F.tanh(F.conv2d(x, weight, padding=1))
    first = cube(skip)
    second = cube(F.tanh(F.conv2d(F.max_pool2d(first, 2), weight, padding=1)))
    return second.mean() + skip + x, first


def in_pytorch(x):
    return between_layers(x, F, lambda x: x**3, torch.from_numpy(WEIGHT))


@pytest.fixture(scope="module")
def net():
    return network(between_layers, ("n", 3, "h", "w"))


@pytest.fixture(scope="module")
def engine(net):
    return net.build_engine(SHAPES, "fp32", tf32=False)


def stages_of(engine):
    return executor_of(engine).program.stages


def kinds(engine):
    return [
        step.entry if isinstance(step, KernelStage) else "plan" for step in stages_of(engine).steps
    ]


def test_a_network_is_cut_at_its_kernels(net, engine):
    assert_close(net.evaluate(x := torch.rand(2, 3, 6, 9)), in_pytorch(x))
    assert kinds(engine) == ["plan", "cube", "plan", "cube", "plan"]
    assert engine.inputs["x"].ranges == (SHAPES,)


def test_tensors_share_memory_only_when_they_are_done_with(engine):
    stages = stages_of(engine)
    sizes = {name: 1000 for step in stages.steps for name in step.writes}
    offsets = placed(stages, sizes)
    for index in range(len(stages.steps)):
        made = {name for step in stages.steps[: index + 1] for name in step.writes}
        alive = made & {name for step in stages.steps[index:] for name in step.reads + step.writes}
        assert (np.diff(sorted(offsets[name] for name in alive)) >= 1000).all()
    assert len(set(offsets.values())) < len(offsets)


@pytest.mark.gpu
def test_it_runs_at_each_shape_as_one_graph(engine):
    for shape in ((1, 3, 16, 16), (2, 3, 7, 33), (1, 3, 16, 16)):
        for x in torch.rand(3, *shape):
            assert_close(run_poisoned(engine, x), in_pytorch(x), 1e-4)
    assert executor_of(engine).pool.lanes[0].graph_launches >= 6
    engine.specialize(x.shape)
    assert_close(engine(x.cuda()), in_pytorch(x), 1e-4)
    assert engine.last_program.shapes == (x.shape,)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_bundle_and_a_pickle_keep_kernels_and_a_plan_has_their_plain_forms(
    engine, on_gpu, tmp_path
):
    for name in ("a.trtdsl", "a.engine"):
        engine.save(tmp_path / name)
    bundle, plan = map(trtdsl.load_engine, (tmp_path / "a.trtdsl", tmp_path / "a.engine"))
    pickled = pickle.loads(pickle.dumps(engine))
    assert kinds(bundle) == kinds(pickled) == kinds(engine)
    assert stages_of(plan) is None
    for each in (bundle, plan, pickled) if on_gpu else ():
        assert_close(each(x := torch.rand(1, 3, 8, 10)), in_pytorch(x), 1e-4)


def test_a_network_file_has_kernels_only_if_allowed(net, tmp_path, cli):
    net.save(path := tmp_path / "a.safetensors")
    with pytest.warns(TrtDslWarning, match="kernels=True"):
        assert not trtdsl.models.load(path).find(kind="kernel")
    assert not trtdsl.load_network(path, kernels=False).find(kind="kernel")
    assert len(trtdsl.load_network(path, kernels=True).find(kind="kernel")) == 2
    network(cube, (4,)).save(path)
    cli("build", path, "--set", "kernels=True", "-o", "a.trtdsl")
    assert "cube" in cli("inspect", "a.trtdsl")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (CUBE.replace("y[at]", "z[at]"), {}, r'kernel.cu\(4\).*"z"[^@]*z\[at\][^@]*test_kernel.py'),
        (CUBE.replace("int count", "float count"), {}, r"void cube\(const float\*, float\*, int\)"),
        (CUBE, {"name": "square"}, "no __global__ function 'square'"),
        (CUBE + CUBE.replace("cube", "other"), {}, "2 __global__ functions"),
        (CUBE, {"block": 2048}, "1024 threads"),
        (CUBE, {"scalars": ["3"]}, "numbers and sizes"),
        (CUBE.encode(), {}, "as text"),
    ],
)
def test_a_mistake_is_named(source, options, message):
    with pytest.raises(TrtDslError, match=message):
        network(lambda x: cube(x, source, **options), (4,)).build_engine()


@pytest.mark.gpu
@pytest.mark.parametrize("wrong", ["x[at] * x[at];", "x[at] * x[at] * x[at]; //"])
def test_a_kernel_that_is_not_its_plain_form_is_caught(wrong):
    source = CUBE.replace("x[at] * x[at] * x[at];", wrong)
    with pytest.raises(TrtDslError, match="Check that the kernel 'cube'"):
        network(lambda x: cube(x, source, grid=4 - ("//" in wrong)), (1000,)).build_engine()


def test_the_example_decodes_as_its_plain_form_does():
    x, net = torch.rand(2, 3, 24, 40), example.detector()
    with emulating():
        result = net.evaluate(x)
    assert_close(result, net.evaluate(x))


@pytest.mark.gpu
def test_the_example_runs_in_a_new_process(tmp_path):
    example.main("save", path := tmp_path / "decode.trtdsl")
    command = [sys.executable, "-m", "examples.yolo_decode_kernel", "run", path]
    wanted = example.detector().evaluate(np.ones((1, 3, 64, 96), np.float32))[0, -1]
    np.testing.assert_allclose(json.loads(subprocess.check_output(command, cwd=ROOT)), wanted, 1e-2)
