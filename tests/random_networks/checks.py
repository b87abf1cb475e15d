"""What a random network is held to. Each check takes the network and its Trial, and asserts."""

import runpy
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tests.random_networks.judging import assert_right, coarsest_type
from trtdsl import load_network, load_weights
from trtdsl.arrays import to_numpy
from trtdsl.backend.capabilities import CLASSIC_8
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import choose_profiles
from trtdsl.compile.staging import build_program
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of, network_of
from trtdsl.passes import prepare
from trtdsl.passes.normalise.expand import expand
from trtdsl.passes.normalise.plugin_choice import choose_plugin_forms
from trtdsl.passes.normalise.scans import sum_in_steps
from trtdsl.passes.speed import SPEEDUPS
from trtdsl.passes.target import Target
from trtdsl.runtime.cuda import has_gpu
from trtdsl.runtime.executor import Executor

_NOT_AS_SOURCE = {"greedy", "kernel", "plugin", "raw"}


def passes(net, trial):
    dtype = coarsest_type(net)
    for graph, feeds in _as_given_to_passes(net, trial):
        for old, new, what in _prepared(graph, Target(trial.precision, trial.tf32)):
            _assert_precisions_kept(old, new, what)
            for feed in feeds:
                assert_right(network_of(new, {}).evaluate(feed), net, feed, dtype, what)


def saving(net, trial):
    if not net.find(kind="raw"):
        with tempfile.TemporaryDirectory() as folder:
            net.save(path := Path(folder, "net.safetensors"))
            _assert_same(load_network(path, kernels=True), net, trial, "The saved network")


def source(net, trial):
    if not _NOT_AS_SOURCE & {layer.kind for layer in net.layers}:
        with tempfile.TemporaryDirectory() as folder:
            net.to_python(path := Path(folder, "written.py"))
            weights = load_weights(path.with_suffix(".safetensors"))
            _assert_same(runpy.run_path(str(path))["written"](weights), net, trial, "The source")


def build(net, trial):
    """With no GPU: builds the engine, and runs its graph in its place, rounded as it would be."""
    with _engine(net, trial) as built:
        rewrites = built.rewrites
    graph, _ = next(_as_given_to_passes(net, trial))
    graph, _ = prepare(graph, Target(trial.precision, trial.tf32, rewrites))

    def rounded(node, x):
        dtype = getattr(torch, working_type(node, trial.precision))
        return x.to(dtype).float() if x.dtype == torch.float32 and node.inputs else x

    def run(feed):
        return {name: to_numpy(x) for name, x in evaluate(graph, feed, rounded).items()}

    _assert_right_in_turn(run, net, trial, "The rounded graph")


def engine(net, trial, verify=False):
    with _engine(net, trial, verify) as built:
        _assert_right_in_turn(lambda feed: built(**feed), net, trial, "The engine")


def verified(net, trial):
    """What a user gets: an engine that was checked, and built again with caution if need be."""
    engine(net, trial, verify=True)


def cautious(net, trial):
    """The form that few networks need. With no GPU, it is only built."""
    options = Options(precision=trial.precision, tf32=trial.tf32, rewrites=False, is_cautious=True)
    with Executor(build_program(*resolve(graph_of(net), trial.ranges(net), options), {})) as built:
        if has_gpu():
            _assert_right_in_turn(built.run_to_host, net, trial, "The engine")


def _engine(net, trial, verify=False):
    options = {"verify": verify, "specialize": False, "cache": False, "rewrites": trial.rewrites}
    with warnings.catch_warnings():
        warnings.filterwarnings("always" if verify else "error", ".*fails on the usual form")
        return net.build_engine(trial.ranges(net), trial.precision, tf32=trial.tf32, **options)


def _assert_right_in_turn(run, net, trial, what):
    precisions = {trial.precision, *(layer.precision for layer in net.layers)}
    dtype = coarsest_type(net, *precisions, "fp16" if trial.tf32 else "fp32")
    for feed in trial.feeds(net):
        assert_right(run(feed), net, feed, dtype, what)


def _prepared(graph, target):
    """With all rewrites, then without the first, which may have hidden others, then for 8.6."""
    speedups = list(SPEEDUPS)
    for _ in range(2):
        new, fired = prepare(graph, replace(target, speedups=speedups))
        yield graph, new, f"The graph after {fired or 'the workarounds'}"
        if not fired:
            break
        speedups.remove(fired[0])
    classic = replace(target, capabilities=replace(CLASSIC_8, plugins=False))
    steps = sum_in_steps(graph)  # there, a running sum of one element comes to nothing
    yield steps, prepare(graph, classic)[0], "The graph for TensorRT 8.6"


def _as_given_to_passes(net, trial):
    """The graph for the trial's range, and for one size alone, each with inputs."""
    graph, (profile,) = choose_profiles(graph_of(net), trial.ranges(net))
    feeds = list(trial.feeds(net))
    yield specialise(graph, profile.fixed), feeds[: 1 if trial.is_fixed else 2]
    if not trial.is_fixed:
        yield specialise(graph_of(net), trial.turns[0]), feeds[:1]


def _assert_precisions_kept(graph, new, what):
    """Layers are told by their lines. One with a precision may merge only with its like."""
    if not any(node.precision for node in graph.layers):
        return
    graph = choose_plugin_forms(graph, False)
    working = {node.source for node in expand(graph).layers if node.inputs}
    kept = {node for node in graph.layers if node.precision and node.source in working}
    for node in new.layers:
        due = {old.precision for old in graph.layers if old.source == node.source}
        assert not node.inputs or node.precision in {*due, "fp32"}, (
            f"{what} drops a precision: {node.name} has {node.precision}"
        )
    merged = {
        line
        for node in graph.layers
        for x in node.inputs
        if x._node.source != node.source
        and (x._node.precision == node.precision or node.op.kind == "batch_norm")
        for line in (node.source, x._node.source)
    }
    twins = {a.source for a in kept for b in kept if a.inputs == b.inputs and a.source != b.source}
    left = {node.source for node in new.layers} | merged | twins
    lost = [node.name for node in kept if node.source not in left]
    assert not lost, f"{what} drops a precision: that of {lost}"


def _assert_same(other, net, trial, what):
    ports = [
        [(k, x.shape, x.dtype) for k, x in (n.inputs | n.outputs).items()] for n in (other, net)
    ]
    assert ports[0] == ports[1], f"{what} has other inputs or outputs: {ports}"
    kept = [[x.precision for x in n.layers if x.precision and x.inputs] for n in (other, net)]
    assert sorted(kept[0]) == sorted(kept[1]), f"{what} has other precisions: {kept}"
    feed = next(trial.feeds(net))
    results, wanted = (evaluate(graph_of(n), feed) for n in (other, net))
    for name, x in wanted.items():
        is_same = np.array_equal(results[name].double(), x.double(), equal_nan=True)
        assert is_same, f"{what} is wrong: in {name}"
