"""The numbers on TensorRT 8.6 are checked by `norms` and `towers`, in tests/classic."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import as_built, assert_close, network
from trtdsl import ops, scope
from trtdsl.backend.capabilities import CLASSIC_8, capabilities_of
from trtdsl.network import graph_of, network_of
from trtdsl.ops.normalisation import Norm
from trtdsl.passes.workarounds.written_norms import write_out_norms

WEIGHT, BIAS = torch.linspace(1, 2, 6), torch.linspace(-1, 1, 6)
PER_CHANNEL = [
    lambda library, x: library.instance_norm(x, weight=WEIGHT, bias=BIAS, eps=0.1),
    lambda library, x: library.group_norm(x, 2, WEIGHT, BIAS, eps=0.1),
]
OTHERS = [
    lambda library, x: library.group_norm(x, 1, WEIGHT, BIAS),
    lambda library, x: library.layer_norm(x.transpose(1, -1), [6], WEIGHT, BIAS, eps=0.1),
    lambda library, x: library.layer_norm(x[..., :2].transpose(1, -2), [6, 2]),
    lambda library, x: library.batch_norm(x, BIAS, WEIGHT),
]


def has_norms(graph):
    return any(isinstance(node.op, Norm) for node in graph.layers)


@pytest.mark.parametrize("norm", PER_CHANNEL)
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
    assert has_norms(graph_of(built)) == is_kept


@pytest.mark.parametrize("norm", PER_CHANNEL + OTHERS)
@pytest.mark.parametrize("sides", [(5,), "hw", (5, 5, 5)])
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_form_for_a_failed_build_has_no_norm_left(norm, sides, precision):
    def scoped(x):
        with scope(precision=precision):
            return norm(ops, x)

    built = as_built(network(scoped, ("n", 6, *sides)), capabilities=CLASSIC_8, speedups=[])
    graph, x = write_out_norms(graph_of(built)), torch.randn(2, 6, *[5] * len(sides)) + 3
    assert_close(network_of(graph, {}).evaluate(x), norm(F, x), 1e-6)
    assert not has_norms(graph)
