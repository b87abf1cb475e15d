"""Comparing our results with PyTorch's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from tests.support.distance import relative_error
from trtdsl import Network
from trtdsl.arrays import to_numpy
from trtdsl.backend.capabilities import RTX_1_6
from trtdsl.cli.sources import open_network
from trtdsl.compile.profiles import choose_profiles
from trtdsl.engine import executor_of
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of, network_of
from trtdsl.passes import prepare
from trtdsl.passes.speed import default_speedups
from trtdsl.passes.target import Target

ROOT = Path(__file__).parents[2]
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-2, "bf16": 8e-2}


def listed(results):
    """One array, or any nesting of them, as a flat list of NumPy arrays."""
    if isinstance(results, Mapping):
        results = list(results.values())
    if isinstance(results, list | tuple):
        return [array for item in results for array in listed(item)]
    return [to_numpy(results)]


def error(results, expected):
    """The largest relative L2 error among the outputs."""
    return max(relative_error(a, b) for a, b in zip(listed(results), listed(expected), strict=True))


def assert_close(results, expected, tolerance=1e-5):
    for a, b in zip(listed(results), listed(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert relative_error(a, b) <= tolerance


def run_poisoned(engine, *inputs):
    """The engine's results, from buffers that were filled with NaN first."""
    named = {name: np.array(to_numpy(x)) for name, x in zip(engine.inputs, inputs, strict=True)}
    results = executor_of(engine).run_to_host(named, poison=0xFF)
    return [results[name] for name in engine.outputs]


def network(function, *shapes, dtypes=()):
    """A Network of `function`, with inputs named x, y, z and outputs out0, out1, ..."""
    net = Network()
    dtypes = dtypes or ["float32"] * len(shapes)
    results = function(*map(net.input, "xyz", shapes, dtypes))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        net.output(f"out{index}", result)
    return net


def through_source(net, folder):
    """The network that its own generated source makes."""
    net.to_python(folder / "written.py")
    return open_network(str(folder / "written.py"), folder / "written.safetensors")


def expected(module, *inputs):
    with torch.no_grad():
        return module.eval()(*inputs)


def as_built(net, shape=None, **target):
    """The network as TensorRT gets it, so that `evaluate` checks the rewrites on the CPU."""
    graph, (profile,) = choose_profiles(graph_of(net), shape)
    graph = specialise(graph, profile.fixed)
    target = {"speedups": default_speedups(RTX_1_6, "fp16", graph)} | target
    return network_of(prepare(graph, Target(**target))[0], {})
