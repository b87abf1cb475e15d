"""The slow form that a network gets if TensorRT-RTX fails on its usual one."""

import pickle

import pytest
import torch

from tests.ops.test_table import PyTorch, run
from tests.passes.test_miscompiled import DROPPING, problem
from tests.support.checks import as_built, assert_close, network, run_poisoned
from trtdsl import Range, TrtDslError, TrtDslWarning, ops
from trtdsl.backend.capabilities import Fault
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.plan import build_plan
from trtdsl.network import graph_of
from trtdsl.passes import workarounds

UNBUILDABLE = (
    "F.conv_transpose2d(y := F.conv2d(x, w(5, 1, 1, 1), w(5)), w(5, 24, 2, 2) * F.tanh(y.mean()),"
    " None, 2), F.instance_norm(F.conv1d(y.amax(1)[:, :4], w(4, 1, 5), w(4), 3, 1, 1, 4))"
)
SHAPE = (3, 1, 16, 24)


def cautious():
    return pytest.warns(TrtDslWarning, match="fails on the usual form.*slower")


def test_a_failed_build_is_mended_and_that_is_said_from_the_cache_too():
    net, span = problem(UNBUILDABLE, [SHAPE])
    for _ in range(2):
        with cautious():
            engine = net.build_engine(span, "fp32", rewrites=False)
    assert pickle.loads(pickle.dumps(engine)).plan == engine.plan


def test_a_resize_to_a_run_time_size_builds_beside_nms():
    def detector(x):
        rows = x.flatten(2).transpose(1, 2)[:, :16]
        boxes = ops.cat([rows[..., :2], rows[..., :2] + 2], -1)
        found = ops.efficient_nms(boxes, ops.sigmoid(rows[..., :2]), 0.4, 0.3, 5)[1]
        pooled, _ = ops.max_pool3d(x, 3, 2, 1, 1, True, True)
        small = ops.conv3d(pooled, torch.randn(1, 3, 3, 3, 3), None, 2, 1)
        return ops.conv1d(found, torch.randn(5, 5, 3)), ops.interpolate(small, pooled.shape[2:])

    net = network(detector, ("n", 3, "d", "h", "w"))
    with cautious():
        net.build_engine(Range((1, 3, 6, 1, 3), (1, 3, 9, 16, 3), (2, 3, 11, 25, 10)))


@pytest.mark.parametrize("code", DROPPING)
def test_a_plan_that_still_drops_a_result_is_refused(code, monkeypatch):
    net, span = problem(code, [(2, 8, 8, 8)])
    monkeypatch.setattr("trtdsl.compile.plan.copy_inner_results", lambda graph: graph)
    with cautious():
        net.build_engine(span, "fp32", cache=False)
    monkeypatch.setattr("trtdsl.passes.keep_layers_apart", lambda graph: graph)
    with pytest.raises(TrtDslError, match="leaves a layer's result unwritten") as error:
        net.build_engine(span, "fp32", cache=False)
    assert isinstance(error.value.__cause__, TrtDslError)


def test_it_keeps_the_values_with_no_resize_or_transposed_convolution():
    code = "F.interpolate(F.conv_transpose2d(x, w(4, 8, 2, 2), None, 2), None, 1.5, 'bilinear')"
    net, span = problem(code, shapes := [(2, 4, 6, 6), (1, 4, 5, 9)])
    built = as_built(net, span, speedups=(), is_cautious=True)
    assert not {"conv_transpose2d", "interpolate"} & {layer.kind for layer in built.layers}
    for x in map(torch.randn, shapes):
        assert_close(built.evaluate(x), run(code, PyTorch(), x))


def test_a_chain_of_shared_results_keeps_the_plan_small():
    """With gathers between its layers, the plan would be 400 MB."""

    def chain(x):
        for _ in range(16):
            x = x * 0.5 + ops.sin(x)
        return x

    graph = graph_of(network(chain, (2, 8, 16, 16)))
    assert len(build_plan(*resolve(graph, None, Options(is_cautious=True)), {}).plan) < 2e6


@pytest.mark.gpu
def test_a_size_that_tensorrt_works_out_wrongly_is_refused_with_the_remedy():
    code = "F.avg_pool1d(F.pad(x, (0, 1), 'replicate'), 2, None, 1)"
    net, span = problem(code, [(1, 2, 10), (3, 2, 70)])
    with pytest.raises(TrtDslError, match="Build for a fixed batch"):
        net.build_engine(span)
    net, span = problem(code, [(3, 2, 10), (3, 2, 70)])
    x = torch.randn(3, 2, 33)
    assert_close(net.build_engine(span)(x), run(code, PyTorch(), x), 1e-2)


@pytest.mark.gpu
def test_an_engine_that_would_not_build_is_right():
    net, span = problem(UNBUILDABLE, [SHAPE])
    with cautious():
        engine = net.build_engine(span, "fp32", rewrites=False)
    x = torch.randn(SHAPE)
    assert_close(run_poisoned(engine, x), run(UNBUILDABLE, PyTorch(), x), 2e-3)  # TF32


@pytest.mark.gpu
def test_an_engine_that_verify_finds_wrong_is_built_again(monkeypatch):
    monkeypatch.delitem(workarounds._WORKAROUNDS, Fault.FUSED_REDUCTION)
    net, span = problem(code := "F.softmax(x, 1).mean(3)", [shape := (2, 4, 24, 16)])
    with cautious():
        engine = net.build_engine(span, "fp32")
    x = torch.randn(shape)
    assert_close(run_poisoned(engine, x), run(code, PyTorch(), x), 1e-4)
