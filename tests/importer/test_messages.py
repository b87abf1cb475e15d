"""A refusal speaks of what the user wrote, and advises only what could work."""

from unittest.mock import patch

import pytest
import torch
import torchvision.ops as tv

from tests.importer.test_from_torch import Calls
from tests.support.checks import assert_close
from trtdsl import TrtDslError, converter, from_torch, ops
from trtdsl.importer.registry import CONVERTERS


def refusal(function):
    with pytest.raises(TrtDslError) as caught:
        from_torch(Calls(function), torch.rand(2, 3, 4, 4), dynamic=False)
    return caught.value


def helper(x):
    return torch.linalg.inv(x)


def uses_three(x):
    y = helper(x).digamma()
    return tv.roi_pool(y, x.flatten()[:5].reshape(1, 5), 2)


def test_all_are_listed_by_their_own_names_and_lines():
    lines = str(refusal(uses_three)).splitlines()
    assert [line.split()[0] for line in lines[1:7:2]] == [
        "torch.linalg.inv",
        "Tensor.digamma",
        "torchvision.ops.roi_pool",
    ]
    line = helper.__code__.co_firstlineno + 1
    assert lines[2] == f"    at {__file__}:{line}: return torch.linalg.inv(x)"
    assert lines[6].endswith("reshape(1, 5), 2)")
    for advice in ('"aten.digamma"', "@trtdsl.converter", "ops.kernel"):
        assert advice in lines[7]


@torch.library.custom_op("test_messages::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
CUBE = """__global__ void cube(const float* x, float* y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] * x[i] * x[i];
}"""


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_advice_works(on_gpu):
    assert 'For "test_messages.cube", write' in str(refusal(cube))
    x = torch.randn(2, 3, 4, 4)
    with patch.dict(CONVERTERS):
        converter("test_messages.cube")(lambda x: ops.kernel(CUBE, x, plain=lambda x: x * x * x))
        net = from_torch(Calls(lambda x: cube(x) + 1), x)
    engine = net.build_engine(x.shape, "fp32", verify=False)
    assert_close(engine(x) if on_gpu else net.evaluate(x), x**3 + 1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.unique(), "Tensor.unique gives a shape that depends on data"),
        (lambda x: x[x > 0].logcumsumexp(0), "along an axis whose length depends on data"),
        (lambda x: x + torch.randn_like(x), "torch.randn_like draws random numbers"),
        (lambda x: torch.fft.rfft2(x).real, "torch.fft.rfft2 needs complex64"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "use torch.where"),
        (lambda x: x.flatten().repeat(99).topk(5000)[0], "Tensor.topk: TensorRT finds at most"),
    ],
)
def test_no_converter_is_advised_where_none_could_work(function, cause):
    message = str(refusal(function))
    assert cause in message
    assert "converter" not in message


def branches(x):
    for _ in range(50):
        x = x.sin()
    return x if x.sum() > 0 else -x


def test_a_failed_export_is_a_few_lines(capfd, monkeypatch):
    error = refusal(branches)
    cause, place, more = str(error).splitlines()
    assert "branch on data" in cause
    assert place.endswith("return x if x.sum() > 0 else -x")
    assert (error.__cause__, error.__suppress_context__, *capfd.readouterr()) == (
        None,
        True,
        "",
        "",
    )
    monkeypatch.setenv(more.split()[1].removesuffix("=1"), "1")
    assert "data-dependent" in str(refusal(branches).__cause__)
    assert capfd.readouterr().err.count("aten.sin") >= 50
