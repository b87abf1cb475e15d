"""The first layer at which a network departs from its PyTorch module. It needs no GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compare.figures import describe_shift
from trtdsl.compare.runners import run_module
from trtdsl.compile.difference import difference
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, node_of
from trtdsl.optional import torch
from trtdsl.source.arrays import name_of
from trtdsl.torch_modules import named_tensors
from trtdsl.weights.wrappers import unwrap, wrapper_prefix

_AGREEMENT = 1e-4
_SAMPLES = 4096
_ADVICE = {
    "cat": "check the order of its inputs",
    "batch_norm": "check its eps",
    "conv": "check its stride, padding and padding mode",
    "pool": "check its padding and ceil_mode",
}


@dataclass(frozen=True)
class Finding:
    layer: str
    kind: str
    source: str
    """The line of DSL that made the layer."""
    problem: str

    @staticmethod
    def at(node: Node, problem: str) -> Finding:
        return Finding(node.name, node.op.kind, str(node.source), problem)

    def __str__(self) -> str:
        return f"The {self.kind} layer {self.layer!r} {self.problem}\n  at {self.source}"


@dataclass(frozen=True)
class _Sketch:
    """Enough of a tensor to tell it from another, and to see a shift."""

    shape: tuple[int, ...]
    samples: Array
    planes: Array | None

    @staticmethod
    def of(x: torch.Tensor) -> _Sketch:
        places = np.random.default_rng(0).integers(x.numel() or 1, size=_SAMPLES * bool(x.numel()))
        samples = x.detach().reshape(-1)[places].double()
        planes = to_numpy(x[:1, :2].float()).copy() if x.ndim == 4 else None
        return _Sketch(tuple(x.shape), to_numpy(samples), planes)

    def distance(self, others: list[_Sketch]) -> float:
        alike = [other for other in others if other.shape == self.shape]
        return min((difference(self.samples, other.samples) for other in alike), default=np.inf)


def first_departure(graph: Graph, module: Any, inputs: Mapping[str, Array]) -> Finding | None:
    """A layer with weights is held against the module of its name.

    The rest have no such name, so one counts as right if PyTorch made the same values anywhere.
    """
    with _recording(module) as (results, made):
        outputs = [
            _Sketch.of(torch.as_tensor(x)) for x in run_module(module, inputs, len(graph.outputs))
        ]
    ours: dict[str, _Sketch] = {}

    def watch(node: Node, x: torch.Tensor) -> torch.Tensor:
        ours.setdefault(node.name, _Sketch.of(x))
        return x

    finals = [_Sketch.of(x) for x in evaluate(graph, inputs, watch).values()]
    checks = [
        (n, ours[n.name], results[name_of(n)])
        for n in graph.layers
        if n.op.arrays and name_of(n) in results
    ]
    checks += zip(
        map(node_of, graph.outputs.values()), finals, ([x] for x in outputs), strict=False
    )
    for node, sketch, theirs in checks:
        if sketch.distance(theirs) > _AGREEMENT:
            culprit = _earliest(node, ours, made)
            return _finding(culprit, ours[culprit.name], theirs if culprit is node else made)
    return None


def _earliest(node: Node, ours: Mapping[str, _Sketch], made: list[_Sketch]) -> Node:
    """Going back from `node` through values that PyTorch never made, the first such layer."""
    wrong, waiting = {node}, [node]
    while waiting:
        for before in map(node_of, waiting.pop().inputs):
            if (
                before not in wrong
                and before.inputs
                and ours[before.name].distance(made) > _AGREEMENT
            ):
                wrong.add(before)
                waiting.append(before)
    return min(wrong, key=lambda node: node.serial)


def _finding(node: Node, ours: _Sketch, candidates: list[_Sketch]) -> Finding:
    nearest = min(candidates, key=lambda other: ours.distance([other]))
    if nearest.shape != ours.shape:
        return Finding.at(node, f"gives the shape {ours.shape}, which PyTorch doesn't there.")
    problem = f"is the first to differ from PyTorch, by {ours.distance([nearest]):.2g} relatively"
    advice = next((text for word, text in _ADVICE.items() if word in node.op.kind), None)
    if node.op.kind in ("interpolate", "resize"):
        if ours.planes is not None and nearest.planes is not None:
            shift = describe_shift(ours.planes, nearest.planes)
            problem += f", and is {shift}" if shift else ""
        advice = f"check align_corners and the mode at {node.name}"
    return Finding.at(node, f"{problem}: {advice}." if advice else f"{problem}.")


@contextmanager
def _recording(module: Any) -> Iterator[tuple[dict[str, list[_Sketch]], list[_Sketch]]]:
    """What each submodule without submodules returns, by name, and what every function does."""
    from torch.overrides import TorchFunctionMode

    results: dict[str, list[_Sketch]] = defaultdict(list)
    made: list[_Sketch] = []

    def on_function(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        made.extend(_Sketch.of(x) for _, x in named_tensors(result))
        return result

    def on_module(name: str, result: Any) -> None:
        with torch._C.DisableTorchFunction():
            results[name] += [_Sketch.of(x) for _, x in named_tensors(result)]

    leaves = {
        name: part
        for name, part in module.named_modules(remove_duplicate=False)
        if not any(part.children())
    }
    bare = unwrap(leaves, wrapper_prefix(list(module.state_dict())))
    with ExitStack() as stack:
        for name, part in (leaves | bare).items():
            hook = part.register_forward_hook(lambda _, __, y, name=name: on_module(name, y))
            stack.callback(hook.remove)
        stack.enter_context(
            type("Recorder", (TorchFunctionMode,), {"__torch_function__": on_function})()
        )
        yield results, made
