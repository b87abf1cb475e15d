import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops


def enlarged(functions, x):
    for _ in range(3):
        x = functions.interpolate(x, scale_factor=2, mode="bicubic") + 1
    return x


def test_the_third_in_a_row_is_parted_from_the_others():
    x, built = (
        torch.randn(1, 3, 4, 5),
        as_built(network(lambda x: enlarged(ops, x), (1, 3, "h", "w"))),
    )
    order = ["interpolate", "interpolate", "conv2d", "interpolate"]
    assert [x.kind for x in built.layers if x.kind in ("interpolate", "conv2d")] == order
    assert_close(built.evaluate(x), enlarged(F, x))


@pytest.mark.gpu
def test_on_the_gpu():
    x, net = torch.randn(1, 3, 4, 5), network(lambda x: enlarged(ops, x), (1, 3, "h", "w"))
    engine = net.build_engine(Range((1, 3, 2, 2), x.shape, (1, 3, 8, 8)), verify=False)
    assert_close(run_poisoned(engine, x), enlarged(F, x), 1e-2)
