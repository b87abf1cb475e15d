"""Each optional rewrite gives the same result, at the borders and at odd sizes too."""

import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, TrtDslError, ops
from trtdsl.backend.capabilities import CLASSIC_8
from trtdsl.compile.profiles import choose_profiles
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of, network_of
from trtdsl.passes import prepare
from trtdsl.passes.speed import SPEEDUPS, STAGING, default_speedups
from trtdsl.passes.target import Target

sides, kernels = st.integers(1, 9), st.sampled_from([1, 2, 3, 5, 6, 7])
widths = st.sampled_from([3, 16, 24])


def conv(x, outputs, kernel=3, stride=1, padding=None, dilation=1):
    weight = torch.randn(outputs, x.shape[1], kernel, kernel) / (kernel * x.shape[1] ** 0.5)
    padding = dilation * (kernel - 1) // 2 if padding is None else padding
    return ops.conv2d(x, weight, torch.randn(outputs), stride, padding, dilation)


def up(x):
    return ops.interpolate(x, scale_factor=2)


def divide(step, *sizes):
    return all(size % step == 0 for size in sizes)


def rewritten(net, shape=None, speedups=SPEEDUPS):
    """The network as TensorRT gets it, and the rewrites that changed it."""
    graph, (profile,) = choose_profiles(graph_of(net), shape)
    graph, fired = prepare(specialise(graph, profile.fixed), Target(speedups=speedups))
    return network_of(graph, {}), set(fired)


def check(function, *shape):
    """With all rewrites, for a fixed shape and a range. Returns those that fired for the first."""
    x, fired = torch.randn(shape), []
    for declared in [shape, ("n", shape[1], "4*h", "4*w")][: 1 + divide(4, *shape[2:])]:
        built, names = rewritten(net := network(function, declared))
        assert_close(built.evaluate(x), net.evaluate(x))
        fired.append(names)
    return fired[0]


def check_at_any_size(name, function, *shape):
    net, x = network(function, ("n", shape[1], "h", "w")), torch.randn(shape)
    built, fired = rewritten(net, speedups=[name])
    assert fired == {name}
    assert_close(built.evaluate(x), net.evaluate(x))


@given(sides, sides, st.integers(1, 4), st.sampled_from([(7, 1), (9, 1), (3, 3)]))
def test_a_large_stem_at_odd_sizes(height, width, channels, geometry):
    kernel, dilation = geometry
    stem = functools.partial(conv, outputs=24, kernel=kernel, stride=2, dilation=dilation)
    check_at_any_size("padded_stem", stem, 2, channels, height, width)


def few_groups(x, groups=8, outputs=16):
    y = conv(conv(conv(x, 64), 40), 8)
    return ops.conv2d(y, torch.randn(outputs, 8 // groups, 3, 3), None, 1, 1, 1, groups)


@given(sides, sides, st.sampled_from([2, 4, 8]), st.sampled_from([8, 16, 24]))
def test_grouped_convolutions_as_plain_ones(height, width, groups, outputs):
    function = functools.partial(few_groups, groups=groups, outputs=outputs)
    check_at_any_size("ungrouped_convolutions", function, 2, 5, height, width)


@pytest.mark.parametrize("before", [lambda x: x, lambda x: ops.adaptive_avg_pool2d(conv(x, 64), 7)])
def test_groups_stay_where_the_arithmetic_or_the_weights_would_grow_much(before):
    weight = torch.randn(64, 1, 7, 7)
    net = network(lambda x: ops.conv2d(before(x), weight, groups=64), (1, 64, "h", "w"))
    assert SPEEDUPS["ungrouped_convolutions"](graph_of(net)) is graph_of(net)


def enlarged_norm(x):
    y = ops.relu(ops.group_norm(conv(x, 32), 8, torch.randn(32), torch.randn(32)))
    return ops.interpolate(y, None, 2, "bilinear", True)


@given(sides, sides)
def test_a_norm_before_a_resize(height, width):
    check_at_any_size("unfused_norms", enlarged_norm, 2, 5, height, width)


@settings(max_examples=150)
@given(
    sides,
    sides,
    widths,
    kernels,
    st.integers(1, 2),
    st.integers(0, 3),
    st.sampled_from([1, 2, 4, 4]),
)
def test_stems(height, width, outputs, kernel, stride, padding, step):
    def stem(x):
        return conv(ops.silu(conv(x, outputs, kernel, stride, padding)), 24, 3, 2)

    sizes = height * step, width * step
    assume(min(sizes) + 2 * padding >= kernel)
    fired = check(stem, 2, 3, *sizes)
    results = [(size + 2 * padding - kernel) // stride + 1 for size in sizes]
    packs_both = outputs <= 16 and divide(2 * stride, *sizes) and divide(2, *results)
    packs_input = stride == 2 and divide(2, *sizes)
    if kernel > 1 and (packs_both or packs_input):
        assert "packed_stem" in fired
    if kernel > 1 and packs_both:
        assert "stay_packed" in fired


@settings(max_examples=150)
@given(sides, sides, widths, widths, kernels, kernels, st.integers(1, 2), st.booleans())
def test_decoders(height, width, middle, outputs, first, second, dilation, has_skip):
    def decoder(x):
        y = up(conv(ops.max_pool2d(x, 2), 8))
        y = ops.relu(conv(ops.cat([y, x], 1) if has_skip else y, middle, first, dilation=dilation))
        y = conv(y * 2 + y, outputs, second)
        return y, ops.max_pool2d(y, 2)

    fired = check(decoder, 1, 5, 2 * height + 4, 2 * width + 4)
    keeps_size = dilation * (first - 1) % 2 == 0
    assert ("narrow_before_upsampling" in fired) == (keeps_size and first > 1 and middle <= 16)
    assert ("conv_before_upsampling" in fired) == (keeps_size and first > 1 and middle > 16)
    assert ("pointwise_before_upsampling" in fired) == (first == 1)
    if keeps_size and first > 1 and middle <= 16:
        assert "stay_packed" in fired


@given(sides, sides, st.sampled_from([(2, 0, 0), (3, 1, 1), (4, 1, 0), (3, 0, 0)]), widths)
def test_transposed_convolutions(height, width, geometry, outputs):
    kernel, padding, extra = geometry

    def decoder(x):
        y = ops.conv_transpose2d(
            x, torch.randn(5, 8, kernel, kernel), torch.randn(8), 2, padding, extra
        )
        return conv(ops.relu(y), outputs)

    doubles = kernel - 2 * padding + extra == 2
    assert ("packed_deconvolution" in check(decoder, 1, 5, height, width)) == doubles


def pooled_stem(x, kernel=7, stride=2):
    return ops.max_pool2d(conv(x, 32, kernel, stride), 3, 2, 1)


@given(sides, sides, kernels, st.integers(1, 2), st.sampled_from([1, 2, 4, 4]))
def test_a_stem_before_pooling(height, width, kernel, stride, step):
    sizes = height * step, width * step
    assume(kernel % 2 or min(sizes) > 1)
    fired = check(lambda x: pooled_stem(x, kernel, stride), 2, 3, *sizes)
    if kernel in (3, 5, 7) and divide(2 * stride, *sizes):
        assert {"packed_stem", "sliced_pooling"} <= fired


@given(sides, sides, st.integers(1, 4), kernels, st.integers(0, 3), st.integers(1, 2))
def test_stems_of_stride_one(height, width, channels, kernel, padding, dilation):
    assume(min(height, width) + 2 * padding > dilation * (kernel - 1))
    fired = check(lambda x: conv(x, 32, kernel, 1, padding, dilation), 2, channels, height, width)
    assert ("unfolded_stem" in fired) == (kernel > 1)


@given(sides, sides, st.integers(2, 3), st.integers(0, 1), st.booleans())
def test_pooling(height, width, kernel, padding, ceil_mode):
    assume(min(height, width) + 2 * padding + ceil_mode >= kernel)
    fired = check(
        lambda x: ops.max_pool2d(x, kernel, 2, padding, 1, ceil_mode), 2, 5, height, width
    )
    assert ("sliced_pooling" in fired) == ((kernel, padding, ceil_mode) == (2, 0, False))


@given(sides, sides, st.integers(1, 26), st.integers(-4, 3))
def test_the_best_class_is_the_first_of_equals(height, width, classes, dim):
    fired = check(lambda x: ops.max(ops.floor(x), dim), 2, classes, height, width)
    assert ("compared_classes" in fired) == (dim % 4 == 0 or (dim % 4 == 1 and 1 < classes <= 24))


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 7)), min_size=1, max_size=3))
def test_adaptive_pooling(axes):
    sizes, cells = zip(*axes, strict=True)
    name, x = f"adaptive_avg_pool{len(axes)}d", torch.randn(2, 3, *sizes)
    built, fired = rewritten(network(lambda x: getattr(ops, name)(x, cells), ("n", 3, *sizes)))
    assert_close(built.evaluate(x), getattr(torch.nn.functional, name)(x, cells))
    if max(cells) > 1 and any(size % count for size, count in axes):
        assert fired == {"multiplied_pooling"}


@given(st.sampled_from([4096, 4099, 8400]), st.integers(2, 250), st.booleans(), st.booleans())
def test_the_best_of_a_long_row(length, k, largest, has_ties):
    x = torch.randn(2, length)
    x = x.round() if has_ties else x
    built, fired = rewritten(network(lambda x: ops.topk(x, k, 1, largest), ("n", length)))
    wanted = x.sort(dim=1, descending=largest, stable=True)
    assert_close(built.evaluate(x), [part[:, :k] for part in wanted], 0)
    assert fired == (set() if length == 4099 else {"grouped_topk"})  # which is a prime


def pyramid(x, middle, outputs, kernel, has_bias):
    bias = torch.randn(middle) if has_bias else None
    lateral = ops.conv2d(x, torch.randn(middle, x.shape[1], 1, 1), bias)
    return conv(up(conv(x, middle, 3, 2)) + lateral, outputs, kernel)


@given(sides, sides, widths, widths, kernels, st.booleans())
def test_pyramids(height, width, middle, outputs, kernel, has_bias):
    fired = check(
        lambda x: pyramid(x, middle, outputs, kernel, has_bias), 2, 5, 2 * height, 2 * width
    )
    assert ("folded_laterals" in fired) == (middle >= 10 and kernel > 1)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from([1, 8, 32, 40]), st.sampled_from("cddgko")), max_size=5))
def test_chains_of_awkward_widths(steps):
    """After a Conv may come a Depthwise or Grouped one, a concat (K) or an Output."""

    def chain(x):
        results = []
        for channels, then in steps:
            x = ops.sigmoid(conv(x, channels))
            if then in "dg":
                groups = channels if then == "d" else min(channels, 2)
                x = ops.conv2d(
                    x, torch.randn(channels, channels // groups, 3, 3), None, 1, 1, 1, groups
                )
            x = ops.cat([x, conv(x, 8)], 1) if then == "k" else x
            results += [x] * (then == "o")
        return [*results, conv(x, 8, 1)]

    fired = check(chain, 1, 8, 4, 4)
    if steps and steps[-1] == (40, "c"):
        assert fired & {"padded_channels", "ungrouped_convolutions"}  # which pads them too


def two_halves(x):
    a, b = ops.silu(conv(x, 32, 1)).chunk(2, 1)
    return ops.cat([a, b, conv(b, 16)], 1)


def added_maps(x):
    a, b = (ops.interpolate(conv(x, 24), None, 2, "bilinear", True) for _ in range(2))
    return a + b


EXAMPLES = {
    "packed_stem": (3, lambda x: conv(x, 32, 7, 2)),
    "unfolded_stem": (3, lambda x: conv(x, 32)),
    "conv_before_upsampling": (8, lambda x: conv(ops.cat([up(conv(x, 24, 3, 2)), x], 1), 32)),
    "narrow_before_upsampling": (8, lambda x: conv(ops.relu(conv(up(x), 16)), 2)),
    "pointwise_before_upsampling": (
        8,
        lambda x: conv(ops.cat([x, up(conv(x, 24, 3, 2))], 1), 32, 1),
    ),
    "packed_deconvolution": (
        8,
        lambda x: ops.conv_transpose2d(x, torch.randn(8, 8, 2, 2), stride=2),
    ),
    "stay_packed": (8, lambda x: (y := conv(ops.relu(conv(up(x), 16)), 3), y.argmax(1))),
    "add_before_upsampling": (8, added_maps),
    "sibling_convolutions": (8, lambda x: [ops.silu(conv(x, n)) for n in (8, 24)]),
    "split_convolutions": (8, two_halves),
    "padded_channels": (8, lambda x: conv(ops.silu(conv(x, 80)), 21)),
    "folded_laterals": (8, lambda x: pyramid(x, 32, 24, 3, True)),
    "sliced_pooling": (3, pooled_stem),
    "compared_classes": (21, lambda x: ops.max(up(ops.sign(x)), 1)),
    "wide_pointwise": (8, lambda x: conv(ops.relu(conv(up(x), 256)), 256, 1)),
    "copied_concats": (8, lambda x: conv(ops.cat([ops.silu(conv(x, 16)), x + 1], 1), 8)),
    "uncast_group_norm": (
        8,
        lambda x: conv(ops.group_norm(conv(x, 128) * 2000, 32, torch.randn(128)), 8),
    ),
    "padded_stem": (3, lambda x: conv(x, 32, 7, 2)),
    "ungrouped_convolutions": (8, few_groups),
    "unfused_norms": (8, enlarged_norm),
    "multiplied_pooling": (8, lambda x: ops.adaptive_avg_pool2d(conv(x, 16), (3, 5))),
    "grouped_topk": (16, lambda x: ops.topk(x.flatten(1), 20).values),
}
FIXED_SIZES_ONLY = "uncast_group_norm", "multiplied_pooling", "grouped_topk"
DYNAMIC_SIZES_ONLY = "padded_stem", "unfused_norms"


def example(name):
    channels, function = EXAMPLES[name]
    return network(function, ("n", channels, "h", "w")), torch.randn(2, channels, 16, 24)


@pytest.mark.parametrize("name", [name for name in SPEEDUPS if name not in STAGING])
def test_each_fires_and_can_be_turned_off(name):
    net, x = example(name)
    shape = None if name in DYNAMIC_SIZES_ONLY else x.shape
    built, fired = rewritten(net, shape)
    assert name in fired
    assert_close(built.evaluate(x), net.evaluate(x))
    assert name in net.build_engine(shape, rewrites=list(SPEEDUPS), verify=False).rewrites
    assert net.build_engine(shape, rewrites=False, verify=False).rewrites == ()


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_on_the_gpu(name, dynamic):
    net, x = example(name)
    large, multiple = (*x.shape[:2], 64, 64), 1 if name in DYNAMIC_SIZES_ONLY else 4
    shape = Range(x.shape, large, large, multiple) if dynamic else x.shape
    engine = net.build_engine(shape, rewrites=list(SPEEDUPS), verify=False)
    assert (name in engine.rewrites) == (
        name not in (FIXED_SIZES_ONLY if dynamic else DYNAMIC_SIZES_ONLY)
    )
    assert_close(run_poisoned(engine, x), net.evaluate(x), 1e-2)


def test_a_skip_that_fits_only_at_some_sizes():
    def decoder(x):
        skip = ops.max_pool2d(x, 2, None, 1)
        coarse = ops.conv2d(skip, torch.randn(24, 1, 3, 3), None, 2, 1)
        joined = ops.cat([ops.interpolate(coarse, scale_factor=2), skip], 1)
        return ops.conv2d(joined, torch.randn(24, 25, 3, 3), padding=1)

    net, x = network(decoder, (1, 1, "h", 31)), torch.randn(1, 1, 7, 31)
    built = as_built(net, Range((1, 1, 6, 31), x.shape, (1, 1, 11, 31)))
    assert_close(built.evaluate(x), net.evaluate(x))


def test_a_range_gets_the_rewrites_that_its_multiple_allows():
    net, _ = example("packed_stem")
    corners = (1, 3, 32, 32), (1, 3, 64, 64), (2, 3, 128, 128)
    assert net.build_engine(Range(*corners), rewrites="packed_stem", verify=False).rewrites == ()
    engine = net.build_engine(Range(*corners, multiple=2), rewrites="packed_stem", verify=False)
    assert engine.rewrites == ("packed_stem",)
    with pytest.raises(TrtDslError, match="multiple of 2"):
        engine(torch.rand(1, 3, 33, 32))


def test_on_classic_tensorrt_only_the_result_is_unpacked():
    def decoder(x):
        return conv(ops.relu(conv(up(ops.relu(conv(up(x), 32))), 16)), 2)

    net, x = network(decoder, (2, 8, 5, 6)), torch.randn(2, 8, 5, 6)
    built, fired = rewritten(net, speedups=default_speedups(CLASSIC_8, "fp16", graph_of(net)))
    assert fired == {"narrow_before_upsampling", "stay_packed"}
    assert len(built.find(kind="permute")) == 1
    assert_close(built.evaluate(x), net.evaluate(x))
    assert not default_speedups(CLASSIC_8, "fp16", graph_of(network(decoder, (2, 8, "h", "w"))))


def test_the_defaults_follow_the_sizes_that_the_convolutions_see():
    net, x = example("packed_stem")
    resized = network(lambda x: net(ops.interpolate(x, (16, 24))), ("n", 3, "h", "w"))
    builds = [(net, x.shape), (net, None), (resized, None)]
    assert [each.build_engine(shape, verify=False).rewrites for each, shape in builds] == [
        ("packed_stem",),
        ("padded_stem",),
        ("packed_stem",),
    ]


def test_an_unknown_rewrite_lists_the_real_ones():
    with pytest.raises(TrtDslError, match="'packed_stem'"):
        example("packed_stem")[0].build_engine(rewrites=["stem"])


@pytest.mark.gpu
def test_tuning_remembers_its_choice():
    net, x = example("packed_stem")
    first = net.build_engine(x.shape, rewrites="tune")
    (entry,) = Path(os.environ["TRTDSL_CACHE"], "tuning").iterdir()
    written = entry.stat().st_ino
    retrained, _ = example("packed_stem")
    assert retrained.build_engine(x.shape, rewrites="tune").rewrites == first.rewrites
    assert entry.stat().st_ino == written
