"""The numbers on TensorRT 8.6 are checked by `default_batches`, in tests/classic."""

import numpy as np
import pytest

from tests.support.checks import as_built, network
from trtdsl import Range, ops
from trtdsl.backend.capabilities import CLASSIC_8
from trtdsl.compile.lone_products import without_lone_products
from trtdsl.compile.profiles import choose_profile
from trtdsl.network import graph_of


def usual_shape(function, declared, shapes=None):
    graph = graph_of(as_built(network(function, declared), capabilities=CLASSIC_8))
    given = choose_profile(graph, shapes, CLASSIC_8)
    profile = without_lone_products(graph, given)
    assert (profile.min, profile.max) == (given.min, given.max)
    return profile.range_of(graph.inputs["x"].shape).opt


@pytest.mark.parametrize(
    ("function", "batch"),
    [
        (lambda x: x @ x.transpose(1, 2), 2),
        (lambda x: ops.linear(x, np.ones((3, 4))), 2),
        (lambda x: ops.nms(x, x[..., 0], 0.5).counts, 2),
        (lambda x: x.reshape(-1, 3, 4) @ np.ones((4, 4)), 1),
        (lambda x: x.flatten(1) @ np.ones((24, 4)), 1),
        (ops.relu, 1),
    ],
)
def test_the_usual_batch_is_raised_only_for_a_lone_product(function, batch):
    assert usual_shape(function, ("n", 6, 4)) == (batch, 6, 4)


@pytest.mark.parametrize(("sizes", "usual"), [((4, 4, 20), 8), ((4, 4, 7), 4), ((4, 13, 20), 13)])
def test_it_stays_within_the_range(sizes, usual):
    def windows(x):
        return x[: x.shape[0] // 4 * 4].reshape(-1, 4, 3) @ np.ones((3, 3))

    assert usual_shape(windows, ("n", 3), Range(*((n, 3) for n in sizes))) == (usual, 3)
