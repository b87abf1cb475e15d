"""The numbers on TensorRT 8.6 are checked by the table's rows, in tests/classic."""

import numpy as np
import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.support.checks import as_built, network
from trtdsl import ops
from trtdsl.backend.capabilities import CLASSIC_8, RTX_1_6
from trtdsl.network import graph_of
from trtdsl.ops.constants import Constant


@pytest.mark.parametrize(("release", "is_kept"), [(CLASSIC_8, False), (RTX_1_6, True)])
@pytest.mark.parametrize(
    "code",
    [
        "F.isinf(1 / F.relu(x))",
        "F.where(x > 0, x, -T.inf)",
        "F.where(x > 0, x.to(T.float16), T.inf)",
        "F.where(x > 0, x, T.nan)",
        "x + T.tensor([T.inf, -T.inf, T.nan])",
    ],
)
def test_classic_tensorrt_gets_no_constant_that_is_all_infinite(code, release, is_kept):
    built = as_built(network(lambda x: run(code, ops, x), (8, 3)), capabilities=release)
    x = torch.randn(8, 3)
    np.testing.assert_array_equal(built.evaluate(x), run(code, PyTorch(), x), strict=True)
    constants = [node.op for node in graph_of(built).layers if isinstance(node.op, Constant)]
    assert any(not np.isfinite(op.value).any() for op in constants) == is_kept
