"""Random networks on the CPU, and the tester's own parts."""

import functools
import itertools
import os
import re
import runpy
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.random_networks import checks
from tests.random_networks.__main__ import main
from tests.random_networks.case import Case, Step, Trial
from tests.random_networks.drawing import TEMPLATES, draw
from tests.random_networks.judging import assert_right
from tests.random_networks.shrinking import failure_if_valid, failure_of, shrink
from tests.random_networks.templates import FOR_REWRITES
from tests.random_networks.worker import Lost, Worker
from trtdsl import ops
from trtdsl.errors import warn
from trtdsl.graph.op import OPS
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.passes import add_kernels, prepare
from trtdsl.passes.match import Pattern, rule
from trtdsl.passes.speed import SPEEDUPS, STAGING
from trtdsl.passes.target import Target

SEEDS = range(len(TEMPLATES))
drawn = functools.cache(functools.partial(draw, most_steps=2))


def assert_passes(case, check):
    if failure := failure_of(case, check):
        attempt = functools.partial(failure_if_valid, check=check)
        *_, (case, failure) = (case, failure), *shrink(case, failure, attempt, 20)
        pytest.fail(case.program(check, failure), pytrace=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_passes_saving_and_source(seed):
    for check in ("passes", "saving", "source"):
        assert_passes(drawn(seed), check)


@pytest.mark.parametrize("seed", SEEDS[::32])
def test_builds(seed):
    assert_passes(drawn(seed), "build")
    assert_passes(drawn(seed), "cautious")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_engines(seed):
    assert_passes(draw(seed), "engine")


def test_every_operator_is_drawn():
    sources = " ".join(drawn(seed).source for seed in SEEDS)
    assert set(ops.__all__) - set(re.findall(r"ops\.(\w+)\(", sources)) == set()
    tags = {node.op.tag for seed in SEEDS for node in graph_of(drawn(seed).network()).nodes}
    assert OPS.keys() - tags == {"unpack", "hand_on", "take_over", "quantize"}  # of passes and INT8


@pytest.mark.parametrize("name", SPEEDUPS)
def test_every_rewrite_is_met(name):
    assert next(meeting(name), None) is not None


@pytest.mark.parametrize("name", [name for name in SPEEDUPS if name not in STAGING])
def test_every_rewrite_keeps_a_network_of_float16(name):
    for case in itertools.islice(meeting(name), 2):
        net = replace(case, inputs=tuple((*x[:2], "float16") for x in case.inputs)).network()
        graph = specialise(graph_of(net), case.trial.turns[0])
        for each in (graph, graph_of(net)):
            new, _ = prepare(each, Target(speedups=[name, "conv_before_upsampling"]))
            assert [y.dtype for y in new.outputs.values()] == [
                y.dtype for y in net.outputs.values()
            ]


def meeting(name):
    """Of twenty networks from the rewrite's template, those in which it fires."""
    first = [line for _, line in TEMPLATES].index(FOR_REWRITES[name])
    cases = (draw(first + n * len(TEMPLATES), 0) for n in range(20))
    return (case for case in cases if fires(name, case))


def fires(name, case):
    graph, speedups = graph_of(case.network()), [name, "conv_before_upsampling", "norm_kernels"]
    graphs = graph, specialise(graph, case.trial.turns[0])
    step = add_kernels if name in STAGING else prepare
    return any(name in step(each, Target(speedups=speedups))[1] for each in graphs)


def one_step(code, precision="fp16"):
    trial = Trial(({},) * 3, ({},), precision)
    case = Case(0, (("x", (2, 8, 16, 16), "float32"),), (Step("t0", code),), ("t0",), trial)
    (feed,) = trial.feeds(net := case.network())
    return net, feed, net.evaluate(feed)


@pytest.mark.parametrize("fault", [lambda y: y + 0.25, lambda y: np.nan, lambda y: 0])
def test_one_wrong_element_is_seen(fault):
    net, feed, y = one_step("ops.conv2d(x, W(0, 8, 8, 3, 3)) + 4")
    assert_right(y.astype(np.float16).astype(np.float32), net, feed, torch.float16, "It")
    y[1, 2, 3, 4] = fault(y[1, 2, 3, 4])
    with pytest.raises(AssertionError, match="1 of the 3136 elements"):
        assert_right(y, net, feed, torch.float16, "It")


def test_a_threshold_may_fall_either_way_only_where_it_is_near():
    net, feed, y = one_step("ops.conv2d(x, W(0, 8, 8, 3, 3)) > 0")
    margins = abs(one_step("ops.conv2d(x, W(0, 8, 8, 3, 3))")[2])
    assert_right(y ^ (margins == margins.min()), net, feed, torch.float16, "It")
    with pytest.raises(AssertionError, match="elements of out0 are off"):
        assert_right(y ^ (abs(margins - 0.1) < 0.002), net, feed, torch.float16, "It")


def test_a_faulty_pass_is_found_and_shrunk_to_a_program(monkeypatch, tmp_path):
    faulty = rule(Pattern("selu"))(lambda layer: ops.elu(layer.x))
    monkeypatch.setitem(SPEEDUPS, "faulty", faulty)
    first = [line for _, line in TEMPLATES].index("ops.selu({x})")
    cases = [draw(seed) for seed in range(first, 1000, len(TEMPLATES))]
    cases = [case for case in cases if "bf" not in case.source]  # BF16's rounding would hide it
    case = max(cases, key=lambda case: len(case.steps))
    failure = failure_of(case, "passes")
    attempt = functools.partial(failure_if_valid, check="passes")
    *_, (small, failure) = shrink(case, failure, attempt, 20)
    assert "selu" in small.source
    assert len(small.steps) <= 2 < len(case.steps)
    (tmp_path / "found.py").write_text(small.program("passes", failure))
    with pytest.raises(AssertionError, match=r"\['faulty'\] is wrong"):
        runpy.run_path(str(tmp_path / "found.py"))


def test_a_dropped_precision_is_found(monkeypatch):
    careless = rule(Pattern("relu", Pattern("abs")))(lambda _, inner: abs(inner.x))
    monkeypatch.setitem(SPEEDUPS, "careless", careless)
    steps = Step("t0", "abs(x)", precision="fp32"), Step("t1", "ops.relu(t0)")
    case = replace(drawn(0), steps=steps, outputs=("t1",))
    checks.passes(case.network(), case.trial)
    monkeypatch.setattr("trtdsl.passes.match.keeps_precisions", lambda *_: True)
    assert "drops a precision" in failure_of(case, "passes")


def test_a_worker_may_crash_or_hang():
    worker = Worker(60)
    with pytest.raises(Lost, match="crashed"):
        worker.call(os._exit, 3)
    assert worker.call(abs, -1) == 1
    worker.seconds = 0.1
    with pytest.raises(Lost, match="hung"):
        worker.call(time.sleep, 60)
    worker.seconds = 60
    assert worker.call(abs, -2) == 2
    worker.stop()


def test_a_worker_hands_on_warnings():
    worker = Worker(60)
    for _ in range(2):
        worker.call(warn, "Mind this.")
        assert worker.warnings == ["Mind this."]
    worker.call(abs, 1)
    assert worker.warnings == []
    worker.stop()


def test_the_command(tmp_path, capsys):
    arguments = [
        "--checks",
        "saving",
        "--seeds",
        "1",
        "2",
        "--workers",
        "2",
        "--out",
        str(tmp_path),
    ]
    assert main(arguments) == 0
    assert "2 networks" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []
