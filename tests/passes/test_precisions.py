"""A precision that the user set survives every pass."""

import pytest
import torch

from tests.passes.test_speedups import DYNAMIC_SIZES_ONLY, conv, example, rewritten
from tests.support.checks import as_built, assert_close, network
from trtdsl import ops
from trtdsl.network import graph_of
from trtdsl.passes.speed import SPEEDUPS, STAGING

IN_ONE_PLAN = [name for name in SPEEDUPS if name not in STAGING]


def made_for(layer, built):
    return [new for new in built.layers if f"{new.name}.".startswith(f"{layer.name}.")]


@pytest.mark.parametrize("name", IN_ONE_PLAN)
def test_each_layer_of_each_rewrite(name):
    net, x = example(name)
    shape = None if name in DYNAMIC_SIZES_ONLY else x.shape
    for layer in net.layers:
        if layer.kind != "constant":
            built = as_built(net.with_precision(layer, "fp32"), shape, speedups=SPEEDUPS)
            assert {new.precision for new in made_for(layer, built)} == {"fp32"}, layer
            assert_close(built.evaluate(x), net.evaluate(x))


@pytest.mark.parametrize("name", sorted({*IN_ONE_PLAN} - {"uncast_group_norm"}))
def test_layers_of_one_precision_are_still_rewritten(name):
    net, x = example(name)
    net, shape = net.with_precision("*", "bf16"), None if name in DYNAMIC_SIZES_ONLY else x.shape
    built, fired = rewritten(net, shape)
    assert {layer.precision for layer in built.layers} <= {"bf16", "fp32"}
    assert name in fired


@pytest.mark.parametrize(
    ("kept", "layers"),
    [
        ("conv2d", [("conv2d", "fp32")]),
        ("*", [("conv2d", "fp32")]),
        ("batch_norm", [("conv2d", None), ("mul", "fp32"), ("add", "fp32")]),
    ],
)
def test_a_batch_norm_is_folded_unless_it_alone_is_kept(kept, layers):
    net = network(lambda x: ops.batch_norm(conv(x, 8), *torch.rand(2, 8)), (1, 8, 4, 4))
    built = as_built(net.with_precision(kept, "fp32"))
    assert [(n.kind, n.precision) for n in built.layers if n.kind != "constant"] == layers


def test_a_group_norm_does_not_narrow_what_it_is_given_in_fp32():
    net, x = example("uncast_group_norm")
    graph = graph_of(as_built(net.with_precision("mul", "fp32"), x.shape, speedups=SPEEDUPS))
    assert [node.op.needs_fp32 for node in graph.layers if node.op.kind == "group_norm"] == [True]


def test_a_plain_form_takes_the_precision_of_its_plugin():
    net = network(lambda x: ops.resize_nearest_plugin(ops.relu(x), 2), (1, 2, 4, 4))
    built = as_built(net.with_precision("plugin", "fp32"))
    assert [(n.kind, n.precision) for n in built.layers] == [
        ("relu", None),
        ("interpolate", "fp32"),
    ]
