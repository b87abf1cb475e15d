"""Transposes sink and cancel, and the results stay PyTorch's."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import ops
from trtdsl.network import graph_of, network_of
from trtdsl.passes.normalise import sink_transposes as module
from trtdsl.passes.normalise.sink_transposes import sink_transposes


def inner_transposes(net):
    """Those that neither read an input nor make an output."""
    read = {name for layer in net.layers for name in layer.inputs}
    found = net.find(kind="permute")
    return [each.name for each in found if each.inputs[0] not in net.inputs and each.name in read]


def is_torch(x):
    return isinstance(x, torch.Tensor)


def library(x):
    return torch if is_torch(x) else ops


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def merged(x, axis):
    return x.flatten(axis, axis + 1) if axis + 1 < x.ndim else x


def repeated(x, axis):
    y = x.unsqueeze(axis + 1)
    return merged(y.expand(*y.shape[: axis + 1], 2, *y.shape[axis + 2 :]), axis)


def padded(x, axis, mode):
    pad = (0, 0) * (x.ndim - 1 - axis) + (1, 2)
    if mode != "constant":
        if x.ndim != 4 or axis == 0:
            return x
        pad += (0, 0) * (axis - 1)
    return (F if is_torch(x) else ops).pad(x, pad, mode)


def resized(x, axis):
    if not is_torch(x):
        return ops.resize(x, None, [1 + (dim == axis) for dim in range(x.ndim)], "linear")
    rows = x.movedim(axis, -1)
    wide = F.interpolate(rows.reshape(1, -1, rows.shape[-1]), scale_factor=2, mode="linear")
    return wide.reshape(*rows.shape[:-1], -1).movedim(-1, axis)


def picked(x, axis):
    return library(x).index_select(x, axis, torch.tensor([0, 0]))


def with_vector(x, axis):
    sizes = [size if isinstance(size, int) else 1 for size in SHAPES[-1][axis:]]
    return x * noise(*sizes)


SHAPES = []
"""The DSL's shape of the step's input, so that PyTorch makes the same constants."""

STEPS = [
    lambda x, a: x.sigmoid(),
    lambda x, a: x.softmax(a - x.ndim),
    lambda x, a: library(x).where(x > 0, x, -0.5 * x),
    lambda x, a: x * x.mean(a, keepdim=True),
    lambda x, a: x - x.amax(0) if x.ndim > 1 else x,
    lambda x, a: x.sum(a) if x.ndim > 2 else x,
    lambda x, a: library(x).cat([x, x * 2], a),
    lambda x, a: library(x).cat([x, -x], a).chunk(2, a)[1],
    lambda x, a: library(x).cat([x, x + 1], a)[(slice(None),) * a + (slice(1, None),)],
    lambda x, a: library(x).topk(x, 1, a).values,
    lambda x, a: x.unsqueeze(a) if x.ndim < 5 else x,
    lambda x, a: padded(x, a, "constant"),
    lambda x, a: padded(x, a, "replicate"),
    *(merged, repeated, resized, picked, with_vector),
]
_STEP = st.tuples(*(st.integers(0, top) for top in (len(STEPS) - 1, 5, 719, 3)))


def program(steps, *inputs):
    """Each step may first transpose its input, and may read an earlier value instead."""
    values, shapes = list(inputs), iter(SHAPES[:])
    for which, axis, shuffle, back in steps:
        x = values[-1 - (back == 3)]
        orders = list(itertools.permutations(range(x.ndim)))
        x = x.permute(orders[shuffle % len(orders)]) if back != 2 else x
        SHAPES.append(next(shapes) if is_torch(x) else x.shape)
        values.append(STEPS[which](x, axis % x.ndim))
    return values[-2:]


@settings(max_examples=200)
@given(
    st.lists(_STEP, min_size=2, max_size=7),
    st.lists(st.sampled_from([1, 2, 3, 3, 4, "n", "m"]), min_size=3, max_size=4),
)
def test_any_network_keeps_its_results(steps, shape):
    def both(x, y):
        return program(steps, x, x + y.permute(*reversed(range(y.ndim))))

    SHAPES.clear()
    graph = graph_of(network(both, shape, shape[::-1]))
    sizes = [{"n": 2, "m": 5}.get(size, size) for size in shape]
    x, y = torch.randn(sizes), torch.randn(sizes[::-1])
    expected = both(x, y)
    # `sink_transposes` would hand most of these back unchanged, as nothing is gained.
    results = network_of(module._Sinking(graph).run(), {}).evaluate(x, y)
    for ours, theirs in zip(results.values(), expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def channels_last_unet(x):
    """As tf2onnx writes one, with its scaling, squeeze and excitation, and repeats."""
    f = F if is_torch(x) else ops

    def conv(x, channels, side=3):
        weight = noise(channels, x.shape[-1], side, side) / side
        y = f.conv2d(x.permute(0, 3, 1, 2), weight, padding=side // 2)
        return y.permute(0, 2, 3, 1) + noise(channels)

    scaled = f.pad(x * 0.5 - noise(3), (0, 0, 1, 1, 1, 1))[:, 1:-1, 1:-1]
    skip = f.relu(conv(scaled, 4))
    low = f.max_pool2d(skip.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
    gate = conv(low.mean((1, 2)).reshape(-1, 1, 1, 4), 4, 1).sigmoid()
    up = repeated(repeated(low * gate + low, 1), 2)
    return conv(library(x).cat([up, skip, x], -1), 5).softmax(-1)


@pytest.mark.parametrize("shape", [(1, 8, 6, 3), (2, 8, 6, 3), ("n", "2*h", "2*w", 3)])
def test_a_channels_last_model_keeps_transposes_only_at_its_ports(shape):
    net = network(channels_last_unet, shape)
    built = as_built(net, speedups=())
    assert inner_transposes(built) == []
    assert len(built.find(kind="permute")) == 2
    x = torch.randn(2 if shape[0] == "n" else shape[0], 8, 6, 3)
    assert_close(built.evaluate(x), channels_last_unet(x))


def test_a_transpose_stays_at_the_input():
    def padded_apart(x):
        x = ops.pad(x.permute(0, 3, 1, 2), (1, 1, 1, 1)).permute(0, 2, 3, 1)
        return ops.conv2d(x.permute(0, 3, 1, 2), noise(4, 3, 3, 3))

    built = as_built(network(padded_apart, ("n", 8, 6, 3)), speedups=())
    assert [layer.kind for layer in built.layers] == ["permute", "conv2d"]


def test_a_graph_that_gains_nothing_is_left_alone():
    def attention(x):
        return ops.scaled_dot_product_attention(*ops.unbind(x.permute(2, 0, 3, 1, 4), 0))

    graph = graph_of(network(attention, ("n", 7, 3, 2, 8)))
    assert sink_transposes(graph) is graph


def test_a_moved_transpose_does_not_round_what_is_kept_in_fp32():
    net = network(lambda x: ops.exp(ops.relu(x.softmax(0).permute(1, 0))), (3, 4))
    built = network_of(sink_transposes(graph_of(net.with_precision("exp", "fp32"))), {})
    assert [(each.kind, each.precision) for each in built.layers[-2:]] == [
        ("exp", "fp32"),
        ("permute", "fp32"),
    ]


def test_it_builds():
    engine = network(channels_last_unet, ("n", "2*h", "2*w", 3)).build_engine((1, 8, 6, 3))
    assert engine.outputs["out0"].shape[-1] == 5


@pytest.mark.gpu
def test_the_engine_gives_pytorchs_results():
    net, x = network(channels_last_unet, ("n", "2*h", "2*w", 3)), torch.randn(2, 16, 12, 3)
    engine = net.build_engine(x.shape, "fp32", tf32=False)
    assert_close(run_poisoned(engine, x), channels_last_unet(x))
