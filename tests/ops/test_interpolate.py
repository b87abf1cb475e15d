import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network, run_poisoned
from tests.support.resize_cases import COUNT, make_case
from tests.support.ways import with_slow
from trtdsl import Range, ops

BATCHES = [range(start, start + 25) for start in range(0, COUNT, 25)]


@pytest.mark.parametrize("seeds", with_slow(BATCHES, BATCHES[20:]), ids=str)
def test_sweep_of_what_tensorrt_is_given(seeds):
    for case in map(make_case, seeds):
        net = as_built(case.network(), case.ranges())
        assert case.is_right(net.evaluate(*case.inputs()).numpy()), case


@pytest.mark.parametrize("seeds", BATCHES[:4], ids=str)
def test_sweep_builds(seeds):
    for case in map(make_case, seeds):
        engine = case.network().build_engine(case.ranges(), "fp32", verify=False)
        assert (-1 in engine.inputs["x"].shape) == case.dynamic


@pytest.mark.gpu
@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_sweep_on_the_gpu(seeds):
    def is_right(case):
        with case.network().build_engine(case.ranges(), "fp32", verify=False) as engine:
            return case.is_right(*run_poisoned(engine, *case.inputs()))

    assert [seed for seed in seeds if not is_right(make_case(seed))] == []


def siblings(F, x):
    """Resizes of one tensor, among which TensorRT-RTX leaves the larger nearest ones unwritten."""
    return [
        F.interpolate(x, (52, 28)),
        F.interpolate(x, (1, 1)),
        F.interpolate(x, (13, 7), mode="bilinear"),
        F.interpolate(x, scale_factor=4, mode="nearest-exact"),
    ]


SIBLINGS = {
    "direct": siblings,
    "after a relu": lambda F, x: siblings(F, F.relu(x)),
    "before a relu": lambda F, x: [F.relu(y) for y in siblings(F, x)],
    "through one elementwise layer": lambda F, x: [
        F.interpolate(x, (52, 28)),
        F.interpolate(x * 2, (13, 7)),
    ],
    "through two elementwise layers": lambda F, x: [
        F.interpolate(x + 1, (52, 28)),
        F.interpolate(F.relu(x), (1, 1)),
    ],
    "in a chain": lambda F, x: [y := F.interpolate(x, (52, 28)), F.interpolate(y, (3, 3))],
    "beside a pool": lambda F, x: [F.interpolate(x, (52, 28)), F.max_pool2d(x, 2)],
    "beside a slice": lambda F, x: [F.interpolate(x, (52, 28)), x[..., ::2, :3]],
    "beside a mean": lambda F, x: [F.interpolate(x, (52, 28)), x.mean((2, 3))],
    "beside a gather": lambda F, x: [F.interpolate(x, (52, 28)), x[:, :, [0, 5]]],
    "all larger": lambda F, x: [F.interpolate(x, scale_factor=k) for k in (2, 3, 8)],
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", SIBLINGS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_sibling_resizes(name, dynamic):
    x = torch.randn(1, 2, 26, 14)
    net = network(lambda x: SIBLINGS[name](ops, x), (1, 2, "h", "w"))
    shape = Range(x.shape, x.shape, (1, 2, 64, 64)) if dynamic else x.shape
    engine = net.build_engine(shape, "fp32", verify=False)
    assert_close(run_poisoned(engine, x), SIBLINGS[name](F, x), 1e-6)


def test_a_shrinking_resize_and_its_siblings_become_gathers():
    net = as_built(network(lambda x: siblings(ops, x), (1, 2, 26, 14)))
    assert not net.find(kind="interpolate")
    x = torch.randn(1, 2, 26, 14)
    assert_close(net.evaluate(x), siblings(F, x), 1e-6)


def test_the_usual_resizes_are_one_layer():
    def usual(x):
        yield ops.interpolate(x, scale_factor=2)
        yield ops.interpolate(x, (x.shape[2] * 2 + 1, x.shape[3] * 2), mode="bicubic")
        yield ops.interpolate(x, scale_factor=4, mode="bilinear", align_corners=True)

    net = as_built(network(lambda x: list(usual(x)), ("n", 2, "h", "w")))
    assert [layer.kind for layer in net.layers] == ["interpolate"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("scale", [0.29, 1.7])
def test_one_dynamic_engine_at_many_sizes(mode, scale):
    net = network(lambda x: ops.interpolate(x, scale_factor=scale, mode=mode), (1, 1, "h", "w"))
    engine = net.build_engine(precision="fp32", verify=False)
    for size in [(100, 200), (7, 31), (1080, 1920)]:
        x = torch.rand(1, 1, *size)
        expected = F.interpolate(x, scale_factor=scale, mode=mode)
        assert (engine(x) - expected).abs().max() <= (0 if "nearest" in mode else 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialias_to_a_width_of_one_is_as_in_pytorchs_cuda_kernel(mode):
    x = torch.rand(1, 2, 12, 22)
    net = network(lambda x: ops.interpolate(x, (5, 1), mode=mode, antialias=True), x.shape)
    expected = F.interpolate(x.cuda(), (5, 1), mode=mode, antialias=True)
    assert_close(net.build_engine(precision="fp32", tf32=False)(x), expected)
