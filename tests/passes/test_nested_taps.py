import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.passes.test_miscompiled import problem
from tests.support.checks import as_built, assert_close, run_poisoned
from trtdsl import TrtDslWarning

MAPS, VOLUMES = [(1, 3, 8, 10), (1, 3, 13, 16)], [(1, 3, 4, 6, 8), (1, 3, 7, 8, 10)]


def resized(*scales, mode="bicubic", then=""):
    code = "x"
    for scale in scales:
        code = f"F.interpolate({code}, None, {scale}, {mode!r}){then}"
    return code


NESTED = pytest.mark.parametrize(
    ("code", "shapes", "parts"),
    [
        (resized(2, 2, 2), MAPS, 3),
        (resized(2, 2, 2, then=" + 1"), MAPS, 3),
        (resized(0.5, 2), MAPS, 2),
        (resized(0.7, 1.7, mode="trilinear"), VOLUMES, 2),
        (f"F.softmax({resized(1.7)}, 1)", MAPS, 2),
        (f"F.pad({resized(1.7)}, (1, 1, 1, 1), 'replicate')", MAPS, 2),
        (f"sum(F.unbind({resized(1.7)}, 1))", MAPS, 2),
    ],
)
UNFORESEEN = f"(y := {resized(1.7)}.sum(1))[..., 1:] - y[..., :-1]"


def longest_kernel(net, span):
    return max(map(len, net.build_engine(span, verify=False).plan.split(b"__global__")))


@NESTED
def test_the_values_stay_and_the_kernels_are_small(code, shapes, parts):
    net, span = problem(code, shapes)
    built = as_built(net, span)
    assert len(built.find(kind="scatter")) == parts - 1
    for x in map(torch.randn, shapes):
        assert_close(built.evaluate(x), run(code, PyTorch(), x), 1e-4)
    assert longest_kernel(net, span) < 1e6


@pytest.mark.parametrize(
    "code",
    [
        resized(1.7),
        resized(2, 2, 2, 2, mode="bilinear"),
        f"F.softmax({resized(1.7, mode='bilinear')}, 1)",
        f"F.interpolate(F.conv2d({resized(2)}, w(3, 3, 3, 3)), None, 2, 'bicubic')",
    ],
)
def test_few_taps_stay_in_one_kernel(code):
    assert not as_built(*problem(code, MAPS)).find(kind="scatter")


def test_a_huge_kernel_is_found_in_the_plan():
    net, span = problem(UNFORESEEN, [(1, 6, 8, 10), (1, 6, 13, 16)])
    with pytest.warns(TrtDslWarning, match="fails on the usual form"):
        assert longest_kernel(net, span) < 1e6


@pytest.mark.gpu
@NESTED
def test_on_the_gpu(code, shapes, parts):
    net, span = problem(code, shapes)
    engine = net.build_engine(span, verify=False)
    for x in map(torch.randn, shapes):
        assert_close(run_poisoned(engine, x), run(code, PyTorch(), x), 1e-2)
