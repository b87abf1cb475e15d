"""The numbers on TensorRT 8.6 are checked by `volume_norms`, in tests/classic."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network
from trtdsl import ops
from trtdsl.backend.capabilities import CLASSIC_8, capabilities_of
from trtdsl.network import graph_of
from trtdsl.ops.normalisation import Norm

WEIGHT, BIAS = torch.linspace(1, 2, 6), torch.linspace(-1, 1, 6)


@pytest.mark.parametrize(
    "norm",
    [
        lambda library, x: library.instance_norm(x, weight=WEIGHT, bias=BIAS, eps=0.1),
        lambda library, x: library.group_norm(x, 2, WEIGHT, BIAS, eps=0.1),
    ],
)
@pytest.mark.parametrize(
    ("release", "sides", "is_kept"),
    [
        (CLASSIC_8, "dhw", False),
        (CLASSIC_8, (5, 5, 5), True),
        (CLASSIC_8, "hw", True),
        (capabilities_of("classic", (10, 3)), "dhw", True),
    ],
)
def test_only_volumes_of_varying_sizes_are_written_out(norm, release, sides, is_kept):
    built = as_built(network(lambda x: norm(ops, x), ("n", 6, *sides)), capabilities=release)
    x = torch.randn(2, 6, *[5] * len(sides)) + torch.arange(5)
    assert_close(built.evaluate(x), norm(F, x), 1e-6)
    assert any(isinstance(node.op, Norm) for node in graph_of(built).layers) == is_kept
