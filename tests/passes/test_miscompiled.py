"""Small networks that TensorRT-RTX 1.6.1 gets wrong or refuses without a workaround."""

import itertools
import re

import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, ops

_CORNERS = "(x[..., 0][:, :, None] - x[..., 0][:, None])"
_SHRUNK = "F.interpolate({}, (2, 32), mode={!r})".format
_WIDE = "F.conv2d(x, w(256, 256, 1, 1) / 16, w(256))"
FLATTENED = [
    f"{_WIDE} + w(10)",
    f"(y := F.silu({_WIDE})) * w(12, 1), y",
    f"F.maximum({_WIDE}.flatten(2).reshape(x.shape), w(256, 1, 10))",
]
DROPPING = [
    "(a := x * 2), (b := F.relu6(a)), F.max_pool2d(b, 2), F.relu(b)",
    "F.max_pool2d(a := x * 2, 2), F.conv2d(b := F.sigmoid(a * a), w(8, 8, 3, 3)), b > 0.7,"
    " F.conv2d(F.tanh(b), w(8, 8, 3, 3))",
    "(y := F.conv2d(x, w(8, 8, 3, 3))), F.cat([y[:, :2], y[:, 2:]], 1)",
]
NEARLY_48_KIB = [
    ("F.group_norm(x * 2, 1)", [(1, 2, 1000), (2, 2, 3060)]),
    ("F.softmax(x * 2, -1)", [(2, 1000), (2, 12250)]),
]
FIXED_ROWS = [
    ("F.group_norm(x * 2, 2, w(4), w(4))", [(2, 4, 3060)]),
    ("F.instance_norm(x * 2, weight=w(3), bias=w(3))", [(2, 3, 105, 116)]),
    ("F.layer_norm(x * 2, (60, 102), w(60, 102), w(60, 102))", [(1, 60, 102), (2, 60, 102)]),
    ("F.softmax(x * 2, -1)", [(1, 12250), (2, 12250)]),
    ("F.rms_norm(x * 2, (12250,))", [(1, 12250), (2, 12250)]),
]
CASES = [
    (f"F.avg_pool2d(x, 2) + {_SHRUNK('x', 'bilinear')}", "fp16", [(4, 3, 5, 64), (1, 3, 5, 64)]),
    (f"F.max_pool2d(x, 2) * {_SHRUNK('x * 2', 'nearest')}", "fp16", [(4, 3, 5, 64)]),
    (f"{_CORNERS}.amax(1)", "fp32", [(1, 128, 4)]),
    (f"({_CORNERS} > 0.5).sum(1)", "fp32", [(1, 128, 4), (2, 100, 4)]),
    ("F.log_softmax(x, 0).sum((1, 3))", "fp16", [(2, 8, 23, 12)]),
    ("F.softmax(x, 0).mean((0, 2), True)", "fp32", [(2, 4, 48, 64)]),
    ("F.softmax(x, 1).mean((2, 3))", "fp16", [(2, 4, 24, 16), (1, 4, 9, 20)]),
    ("F.softmax(x, 1).mean(3)", "fp32", [(2, 4, 24, 16)]),
    ("F.softmax(F.softmax(x, 1), 3)", "fp32", [(2, 4, 24, 16)]),
    ("F.layer_norm(F.softmax(x, 1), (16,))", "fp32", [(2, 4, 24, 16)]),
    ("F.group_norm(F.log_softmax(x, 0), 1, w(1), w(1))", "fp32", [(2, 1, 48, 12)]),
    ("F.instance_norm(F.softmax(x, 0))", "fp32", [(2, 1, 48, 12)]),
    ("F.layer_norm(F.log_softmax(x, 1), (16,))", "fp32", [(2, 4, 24, 16)]),
    ("F.softmax(x, -1).amax(-1)", "fp16", [(2, 8, 5)]),
    ("F.conv2d(x, x * 2)", "fp32", [(2, 8, 1, 1)]),
    ("F.layer_norm(x, (4,)).amax(1)", "fp32", [(2, 30, 4)]),
    ("F.softmax(F.softmax(x, 1), 1)", "fp32", [(2, 6, 24, 16)]),
    ("(x - x[..., :1]).amax(-1)", "fp32", [(2, 7, 20), (1, 7, 33)]),
    ("F.softmax(x - F.relu(x)[..., :1], -1)", "fp32", [(2, 7, 20)]),
    ("abs(x - F.cat([x[..., :1], x[..., :-1]], -1)).sum(-1)", "fp32", [(2, 7, 20)]),
    ("abs(x - F.pad(x, (1, -1))).amax(-1)", "fp32", [(2, 7, 20)]),
    ("F.group_norm(x, 8, w(32), w(32))", "fp16", [(2, 32, 16, 24)]),
    ("F.group_norm(F.conv2d(x, w(32, 4, 1, 1)), 8)", "fp32", [(2, 4, 16, 24), (3, 4, 16, 24)]),
    ("(x * x.mean(0, True)).amax(1)", "fp32", [(2, 128, 4)]),
    (f"F.softmax({_CORNERS.replace(' - ', ' * ')}, 1)", "fp32", [(1, 128, 4)]),
    ("[*(y := F.relu(x).chunk(3, 2)), F.group_norm(y[2], 1)]", "fp32", [(2, 3, 3, 32)]),
    (
        "F.instance_norm(x), (y := F.atan(x)), F.relu(y), F.round(y).to(T.bool)",
        "fp32",
        [(1, 32, 16, 5, 8)],
    ),
    (
        "F.log_softmax(F.conv2d(x, w(1, 2, 5, 2), w(1), 2, 1, 3), 0).amax((0, 1))",
        "fp32",
        [(2, 2, 48, 8)],
    ),
    (
        "(y := F.softsign(x.chunk(2, -1)[1])), y.repeat(1, 1, 1, 1, 1),"
        " F.conv3d(y, w(8, 5, 1, 1, 1))",
        "fp32",
        [(2, 5, 12, 4, 5), (2, 5, 8, 8, 5)],
    ),
    (
        "(y := F.cat([x[..., [0, -1]], x[..., [0, -1]] + 2], -1)), (z := F.sigmoid(x)),"
        " z.flatten(1), y[:, :, None].expand(-1, -1, 1, -1).flatten(1, 2)",
        "fp32",
        [(1, 16, 1), (2, 16, 1)],
    ),
    (
        "(y := F.leaky_relu(x, 0.2)), y[:1].expand(y.shape), y[..., :9].amax(-1)",
        "fp16",
        [(1, 3, 64, 2), (1, 3, 64, 4)],
    ),
    (
        "F.scaled_dot_product_attention(*[F.median("
        "F.conv2d(x, w(8, 32, 2, 2) / 9, None, 2, 0, (3, 2))[..., :9], 3, True)[0]] * 3)",
        "fp16",
        [(2, 32, 24, 24), (2, 32, 25, 16)],
    ),
    ("F.scaled_dot_product_attention(x, x, x, is_causal=True)", "fp16", [(2, 3, 11)]),
    (
        "F.conv_transpose1d(x, w(30, 1, 5), None, 3, 1, 1, 15)",
        "fp32",
        [(2, 30, 8)],
    ),
    ("F.group_norm(x, 4, w(4), w(4))", "fp32", [(2, 4, 8), (2, 4, 1)]),
    ("F.group_norm(x, 4, w(4), w(4))", "fp16", [(2, 4, 1)]),
    (
        "F.conv2d(F.conv2d(x, w(1, 1, 3, 3), w(1), 2, 1), w(3, 1, 1, 1), w(3), 2)",
        "fp32",
        [(1, 1, 48, 3), (1, 1, 48, 9), (1, 1, 48, 8)],
    ),
    (
        "F.conv2d(x, w(2, 1, 1, 1), None, 3), F.conv2d(x, w(1, 1, 3, 3), w(1), 3, 1)",
        "fp32",
        [(3, 1, 32, 32), (2, 1, 16, 32), (1, 1, 16, 8)],
    ),
    (
        "F.conv1d(x, w(2, 2, 3)),"
        " F.conv1d(F.sigmoid(F.conv1d(x, w(8, 2, 3), w(8), 1, 1)), w(2, 8, 1), w(2))",
        "fp32",
        [(1, 2, 11), (3, 2, 11)],
    ),
    (
        "F.conv1d(x, w(32, 1, 3)), F.conv1d(x, w(16, 1, 5), None, 1, 2)",
        "fp16",
        [(2, 1, 12), (2, 1, 5), (2, 1, 13)],
    ),
    (
        "F.avg_pool3d(x, 1, (2, 2, 3), 0, False, False, 3), F.max_pool3d(x, 1, 2)",
        "fp16",
        [(1, 2, 9, 4, 9), (1, 2, 14, 5, 18), (1, 2, 16, 13, 18)],
    ),
    (
        "F.conv2d(F.conv_transpose2d(x, w(1, 24, 1, 5), w(24), (3, 1), (1, 0), 0, 1, 2) + w(13),"
        " w(32, 24, 5, 5) / 24, w(32), 1, 4, 2)",
        "fp16",
        [(2, 1, 5, 5), (1, 1, 5, 5), (3, 1, 5, 5)],
    ),
    (
        "F.conv1d(x, w(32, 1, 1), w(32), 3), F.conv1d(x[..., ::2], w(32, 1, 3), w(32), 3, 1)",
        "bf16",
        [(2, 1, 8), (2, 1, 16)],
    ),
    (
        "F.conv1d(x, w(1, 1, 3)), F.conv1d(F.sigmoid(x), w(16, 1, 3))",
        "fp16",
        [(1, 1, 5), (3, 1, 5)],
    ),
    *((code, "fp16", shapes) for code, shapes in NEARLY_48_KIB + FIXED_ROWS),
    *((code, "fp16", [(2, 256, 12, 10), (1, 256, 12, 10)]) for code in FLATTENED),
    *((code, "fp32", [(2, 8, 8, 8)]) for code in DROPPING),
    ("(y := F.sigmoid(x)), F.interpolate(y, None, 1, 'bilinear')", "fp32", [(2, 8, 8, 8)]),
    *(
        (
            f"F.cat([F.conv2d(y := F.{act}(F.conv2d(x, w(32, 8, 3, 3))), w(16, 32, 3, 3),"
            " None, 1, 1), F.max_pool2d(F.pad(y, (0, 1, 0, 1)), 2, 1)], 1)",
            "fp16",
            [(2, 8, 20, 24)],
        )
        for act in ("relu", "silu")
    ),
    (
        "(y := F.pad(F.sigmoid(F.conv3d(x, w(40, 32, 3, 3, 3) / 9, w(40), 1, 1)), (3, 1) * 3)),"
        " F.conv3d(y, w(40, 40, 3, 3, 3), w(40), 1, 1)",
        "bf16",
        [(2, 32, 9, 5, 16)],
    ),
]
EACH = pytest.mark.parametrize(("code", "precision", "shapes"), CASES)


def problem(code, shapes):
    """The network, and the range of those shapes."""
    axes = list(zip(*shapes, strict=True))
    declared = [sizes[0] if len(set(sizes)) == 1 else f"s{n}" for n, sizes in enumerate(axes)]
    span = Range(tuple(map(min, axes)), shapes[0], tuple(map(max, axes)))
    return network(lambda x: run(code, ops, x), declared), span


@EACH
def test_the_workaround_keeps_the_values_and_builds(code, precision, shapes):
    net, span = problem(code, shapes)
    built = as_built(net, span, precision=precision)
    for x in map(torch.randn, shapes):
        assert_close(built.evaluate(x), run(code, PyTorch(), x), 1e-4)
    assert net.build_engine(span, precision, tf32=False, verify=False).plan


@pytest.mark.gpu
@EACH
def test_on_the_gpu(code, precision, shapes):
    net, span = problem(code, shapes)
    engine = net.build_engine(span, precision, tf32=False, verify=False)
    tolerance = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 8e-2}[precision]
    for x in map(torch.randn, itertools.chain(shapes, shapes[:1])):
        assert_close(run_poisoned(engine, x), run(code, PyTorch(), x), tolerance)


def test_a_poolings_indices_keep_the_kernels_source_short():
    """Axis by axis, it is 14 MB. One of 24 MB took minutes to compile."""
    code = "F.max_pool3d(F.interpolate(x, None, 2, 'trilinear'), 2, return_indices=True)"
    net, span = problem(code, [(2, 2, 9, 8, 8)])
    assert len(net.build_engine(span, verify=False).plan) < 2e6


@pytest.mark.parametrize("code", [*FLATTENED, f"{_WIDE} + w(12, 10)", f"{_WIDE} * w(256, 1, 1)"])
def test_a_wide_pointwise_convolution_is_no_product_before_a_row_or_a_column(code):
    net, span = problem(code, [(2, 256, 12, 10)])
    plan = net.build_engine(span, verify=False).plan
    assert (b"gemm_from_conv1x1" in plan) == (code not in FLATTENED)


@pytest.mark.parametrize(("code", "shapes"), NEARLY_48_KIB)
def test_a_kernel_gets_past_48_kib_of_shared_memory_but_the_range_stays(code, shapes):
    net, span = problem(code, shapes)
    engine = net.build_engine(span, verify=False)
    assert 48 * 1024 < max(map(int, re.findall(rb"shmem=(\d+)", engine.plan))) < 52 * 1024
    assert engine.inputs["x"].ranges[0].max == span.max


@pytest.mark.parametrize(("code", "shapes"), FIXED_ROWS)
def test_no_kernel_keeps_a_fixed_row_of_nearly_48_kib(code, shapes):
    net, span = problem(code, shapes)
    plan = net.build_engine(span, verify=False).plan
    assert max(map(int, re.findall(rb"shmem=(\d+)", plan))) < 1024


def test_a_resize_to_a_sum_with_an_inputs_own_size_builds():
    net = network(lambda x: ops.interpolate(ops.max_pool2d(x, 3), None, 4), (1, 1, 12, "4*w"))
    assert net.build_engine(Range((1, 1, 12, 4), (1, 1, 12, 48), (1, 1, 12, 52))).plan


@pytest.mark.parametrize(("batch", "boxes"), [(1, 2), (2, 1)])
def test_nms_of_very_few_boxes_builds(batch, boxes):
    shapes = (batch, boxes, 4), (batch, boxes, 1)
    net = network(lambda x, y: ops.efficient_nms(x, y, 0.4, 0.3, 5), *shapes)
    given = torch.rand(shapes[0]).cumsum(2), torch.linspace(0, 1, 2).reshape(shapes[1])
    assert_close(as_built(net).evaluate(*given), net.evaluate(*given))
    assert net.build_engine(verify=False).plan


@pytest.mark.parametrize(
    ("after", "is_kept"),
    [
        ("+ w(8, 1, 1)", True),
        ("+ w(2, 8, 8, 8)", True),
        ("+ w(8)", False),
        (".sigmoid() * w(8, 8)", False),
    ],
)
def test_a_transposed_convolution_gives_way_only_before_a_broadcast_over_the_map(after, is_kept):
    net, _ = problem(f"F.conv_transpose2d(x, w(4, 8, 2, 2), None, 2){after}", [(2, 4, 4, 4)])
    assert bool(as_built(net, speedups=()).find(kind="conv_transpose2d")) == is_kept


@pytest.mark.parametrize(
    ("code", "gathers"),
    [
        ("F.softmax(x, 1).mean((2, 3))", 1),
        ("F.softmax(F.softmax(x, 1), 3)", 1),
        ("F.layer_norm(F.softmax(x, 1), (8,))", 1),
        ("F.log_softmax(x[:, :1], 0).amax((0, 1))", 2),
        ("F.instance_norm(F.softmax(x, 0))", 1),
        ("F.instance_norm(F.log_softmax(x, 2))", 1),
        ("F.layer_norm(F.log_softmax(x, 2), (8,))", 1),
        ("F.softmax(x, 1).amax(1)", 1),
        ("(x - x[..., :1]).amax(3)", 1),
        ("(x - F.pad(F.relu(x), (1, -1))).amax(3)", 1),
        ("F.layer_norm(x[..., 4:], (4,)).amax(1)", 1),
        ("F.softmax(x, 2).amax(2)", 0),
        ("(x - x[..., 1:2]).amax(3)", 0),
        ("(x[..., 1:] - x[..., :-1]).amax(3)", 0),
        ("F.softmax(x @ x.transpose(2, 3) + x[:, :1, :1], 3)", 0),
        ("x + F.instance_norm(x)", 0),
        ("(x * x.mean((2, 3), True)).mean((2, 3))", 0),
    ],
)
def test_only_reductions_that_are_at_risk_are_unfused(code, gathers):
    built = as_built(problem(code, [(2, 4, 8, 8)])[0])
    assert len(built.find(kind="index_select")) == gathers


@pytest.mark.parametrize(
    ("code", "groups"),
    [
        ("F.group_norm(x, 8)", 1),
        ("F.group_norm(F.conv2d(x, w(32, 32, 1, 1)), 8)", 1),
        ("F.conv2d(F.group_norm(x, 8), w(32, 32, 1, 1))", 1),
        ("F.conv2d(F.relu(F.group_norm(F.conv2d(x, w(32, 32, 3, 3)), 8)), w(8, 32, 3, 3))", 8),
    ],
)
def test_no_plan_has_the_group_norm_that_does_not_compile(code, groups):
    net, span = problem(code, [(2, 32, 34, 34)])
    (norm,) = as_built(net).find(kind="group_norm")
    assert norm.arguments["num_groups"] == groups
    for precision in ("fp16", "fp32"):
        assert b"tile_norm_linear<" not in net.build_engine(span, precision, verify=False).plan
