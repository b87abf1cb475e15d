"""The check of each new engine against the reference."""

import numpy as np
import pytest
import torch

from tests.support.checks import network
from trtdsl import TrtDslError, ops
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.verify import _sizes_to_try, coverage
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of


def negated(trt, network, x):
    return network.add_unary(x, trt.UnaryOperation.NEG)


@pytest.mark.gpu
def test_a_wrong_engine_is_refused_unless_verify_is_off():
    net = network(lambda x: ops.raw(negated, x, reference=torch.abs), (2, 8))
    with pytest.raises(TrtDslError, match=r"'out0' differs.*verify=False"):
        net.build_engine()
    assert (net.build_engine(verify=False)(np.ones((2, 8))) == -1).all()


@pytest.mark.gpu
def test_an_overflow_that_the_user_chose_names_its_layer():
    up, down = np.full((8, 8, 1, 1), 40_000.0), np.full((8, 8, 1, 1), 1e-4)
    net = network(lambda x: ops.conv2d(ops.conv2d(x, up), down), (1, 8, 16, 16))
    with pytest.raises(TrtDslError, match="'conv2d' overflows fp16"):
        net.with_precision("conv2d*", "fp16").build_engine()


@pytest.mark.parametrize(("multiple", "second"), [(1, (2, 3, 72, 94)), (32, (2, 3, 96, 128))])
def test_the_second_size_is_small_whatever_the_multiple(multiple, second):
    net = network(ops.relu, ("n", 3, f"{multiple}*h", f"{multiple}*w"))
    graph, options = resolve(graph_of(net), None, Options(verify=False, cache=False))
    tried = [specialise(graph, sizes) for sizes in _sizes_to_try(graph, options.profiles[0])]
    assert [each.inputs["x"].shape for each in tried] == [(1, 3, 512, 512), second]


SKIPPED = "What follows a top-k or NMS is not compared with PyTorch"


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: ops.topk(x, 1)[0], "Its results match PyTorch's."),
        (lambda x: ops.topk(x, 3)[0] * 2, f"{SKIPPED}: 'out0'."),
        (
            lambda x: (ops.relu(x), *ops.topk(x, 3)),
            f"{SKIPPED}: 'out1', 'out2'. Its other outputs match PyTorch's.",
        ),
    ],
)
def test_outputs_that_are_not_compared_are_named(function, said):
    assert coverage(graph_of(network(function, (2, 8)))) == said
