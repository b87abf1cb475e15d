"""The numbers on TensorRT 8.6 are checked by the table's rows, in tests/classic."""

import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.support.checks import as_built, assert_close, network
from trtdsl import ops
from trtdsl.backend.capabilities import CLASSIC_8, RTX_1_6
from trtdsl.network import graph_of
from trtdsl.ops.indexing import IndexSelect

SHAPE = 2, 4, 9, 8


@pytest.mark.parametrize(
    ("code", "release", "copied"),
    [
        ("(r := x[0, 0])[:, :, None] < r[:, None]", CLASSIC_8, [(9, 8)]),
        ("F.sort(x[0, :, 2], -1).values", CLASSIC_8, [(4, 8)]),
        ("(r := x.amax((0, 1), True)).reshape(9, 8, 1) < r.reshape(9, 1, 8)", CLASSIC_8, [(9, 8)]),
        ("(r := x[0, 0])[:, :, None] < r[:, None]", RTX_1_6, []),
        ("x[0, 0, :, 0][:, None] * x", CLASSIC_8, []),
        ("x[..., None] - x[..., None, :]", CLASSIC_8, []),
    ],
)
def test_the_copy_comes_after_the_squeeze_and_only_before_two_broadcasts(code, release, copied):
    built = as_built(network(lambda x: run(code, ops, x), SHAPE), capabilities=release)
    x = torch.randn(SHAPE)
    assert_close(built.evaluate(x), run(code, PyTorch(), x), 0)
    gathers = [node for node in graph_of(built).layers if isinstance(node.op, IndexSelect)]
    assert [node.inputs[0].shape for node in gathers] == copied
