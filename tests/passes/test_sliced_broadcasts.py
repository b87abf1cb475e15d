"""The numbers of these forms on TensorRT 8.6 are checked by the table's rows, in tests/classic."""

import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.support.checks import as_built, assert_close, network
from trtdsl import ops
from trtdsl.backend.capabilities import CLASSIC_8, RTX_1_6

SHAPE = 2, 4, 9, 8


@pytest.mark.parametrize(
    ("code", "release", "gathers"),
    [
        ("(r := x[0, 0])[:, :, None] < r[:, None]", CLASSIC_8, 1),
        ("F.sort(x[0, 0], -1).values", CLASSIC_8, 1),
        ("(r := x[0, 0])[:, :, None] < r[:, None]", RTX_1_6, 0),
        ("x[0, 0, :, 0][:, None] * x", CLASSIC_8, 0),
        ("x[..., None] - x[..., None, :]", CLASSIC_8, 0),
    ],
)
def test_only_a_slice_that_is_broadcast_in_two_shapes_is_copied(code, release, gathers):
    built = as_built(network(lambda x: run(code, ops, x), SHAPE), capabilities=release)
    x = torch.randn(SHAPE)
    assert_close(built.evaluate(x), run(code, PyTorch(), x), 0)
    assert built.to_python().count("index_select") == gathers
