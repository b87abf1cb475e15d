"""What an engine's rounding does to the reference's results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.compile.difference import error_of
from trtdsl.compile.options import Options
from trtdsl.compile.precision import working_type
from trtdsl.compile.samples import elements_of
from trtdsl.compile.trials import Trial
from trtdsl.graph.evaluate import by_reference, evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import Precision, as_dtype
from trtdsl.graph.tensor import Node
from trtdsl.ops.arguments import pad_order
from trtdsl.ops.convolution import Conv, Filter
from trtdsl.ops.normalisation import Norm
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.ops.products import MatMul
from trtdsl.optional import F, torch
from trtdsl.passes import prepare
from trtdsl.passes.normalise.plain_forms import plain_forms

_MARGIN = 8
"""How much worse than the simulated rounding an engine's may be: it adds up in FP16 too."""
_DITHERED_MARGIN = 1.75
"""The same margin, as the dithered runs have some 4.5 times the error."""
_MOST_RUNS, _MOST_ELEMENTS = 16, 2**28
"""A large network gets fewer dithered runs: with those elements in all its tensors, one."""
_DITHERED_BITS = {"bfloat16": 7, "float16": 10, "float32": 20}
"""One fewer than the type has. For FP32, than a GPU's approximate functions give."""


class Rounding:
    """Simulates it for a trial, once that is asked for."""

    def __init__(self, trial: Trial, options: Options) -> None:
        self._trial, self._options = trial, options

    @property
    def overflows(self) -> list[Node]:
        return self._rounded[1]

    def explains(self, name: str, error: float) -> bool:
        """Whether a right engine can have that error in that output."""
        trial = self._trial
        if error <= _MARGIN * error_of(self._rounded[0][name], trial.expected[name]):
            return True
        part = Graph.of(trial.graph.inputs, {name: trial.graph.outputs[name]})
        part = plain_forms(part, lambda op: isinstance(op, Plugin) and op.has_plain_form)
        steps, _ = prepare(part, self._options.target_for(trial.graph))
        # The engine's steps are held to their own result, so that a wrong one explains nothing. But
        # on large noise they saturate, where PyTorch may leave 1e-30 for a threshold to see.
        exact = trial.expected[name]
        exact = exact if trial.is_large_noise else to_numpy(evaluate(steps, trial.inputs)[name])
        # What rounding changes wholly is the residue of a cancellation, and can have any size.
        least = min(error, 1) / _DITHERED_MARGIN
        kinds = _dithered_runs, _runs_by_taps
        runs = (run for kind in kinds for run in kind(steps, trial.inputs, self._options))
        return math.isfinite(error) and any(error_of(run[name], exact) >= least for run in runs)

    @cached_property
    def _rounded(self) -> tuple[dict[str, Array], list[Node]]:
        trial, options = self._trial, self._options
        return evaluate_rounded(trial.graph, trial.inputs, options.precision, options.tf32)


def evaluate_rounded(
    graph: Graph,
    inputs: Mapping[str, Any],
    precision: Precision,
    tf32: bool = False,
    compute: Callable[..., Any] = by_reference,
) -> tuple[dict[str, Array], list[Node]]:
    """The reference, rounded wherever a layer reads or writes, and the layers that overflow."""
    overflows: list[Node] = []

    def rounded(node: Node, x: torch.Tensor) -> torch.Tensor:
        y = rounded_as(x, node, precision, tf32) if node.inputs else x
        if y is not x and (y.isinf() & x.isfinite()).any():
            overflows.append(node)
        return y

    results = evaluate(graph, inputs, rounded, rounded, compute)
    return {name: to_numpy(x) for name, x in results.items()}, overflows


def rounded_as(x: torch.Tensor, node: Node, precision: Precision, tf32: bool) -> torch.Tensor:
    """As that layer of an engine would hold it."""
    if x.dtype != torch.float32:
        return x
    if (dtype := working_type(node, precision)) != "float32":
        return x.to(getattr(torch, dtype)).float()
    return (x.view(torch.int32) & -(1 << 13)).view(x.dtype) if tf32 and _multiplies(node) else x


def _dithered_runs(
    graph: Graph, inputs: Mapping[str, Array], options: Options
) -> Iterator[dict[str, Array]]:
    """The reference with fewer bits than the engine has, and noise in the last one of each result.

    An engine's rounding differs from `evaluate_rounded`'s, so near a tie or a threshold it may fall
    the other way. A copy stays equal to its source, so `max_pool2d(x) == x` still finds the peaks.
    """
    generator, varying = torch.Generator().manual_seed(0), {node.name for node in graph.varying}

    def rounded(node: Node, x: torch.Tensor, dither: torch.Tensor, *held: str) -> torch.Tensor:
        if not (node.name in varying and x.is_floating_point()):  # a resize's taps are exact
            return x
        types = [*held, as_dtype(x.dtype), working_type(node, options.precision)]
        types += ["float16"] * (options.tf32 and _multiplies(node))  # which has TF32's bits
        steps = 2 ** min(_DITHERED_BITS[each] for each in types)
        fraction, exponent = torch.frexp(x.float())
        places = fraction * steps
        y = torch.ldexp((places + dither).round() / steps, exponent).to(x.dtype)
        is_exact = (places == places.round()) | (x == x.round())  # indices must stay whole
        return torch.where(is_exact, x, y)

    def write(node: Node, x: torch.Tensor, *held: str) -> torch.Tensor:
        return rounded(node, x, torch.rand(x.shape, generator=generator) * 2 - 1, *held)

    def compute(node: Node, *xs: torch.Tensor) -> Any:
        """A sum gets its noise before it is cut to 16 bits, after which it may look exact."""
        if not (_multiplies(node) and (held := node.specs[0].dtype) in ("float16", "bfloat16")):
            return by_reference(node, *xs)
        wide = by_reference(node, *(x.float() for x in xs))
        return write(node, wide, held).to(getattr(torch, held))

    def read(dither: torch.Tensor, node: Node, x: torch.Tensor) -> torch.Tensor:
        x = rounded(node, x, dither)
        if isinstance(node.op, Norm):  # of a flat map, it magnifies the error of its own mean
            noise = torch.randn(x.shape, generator=generator) * torch.finfo(x.dtype).eps
            return (x * (1 + noise)).to(x.dtype)
        return x

    count = min(math.ceil(_MOST_ELEMENTS / elements_of(graph)), _MOST_RUNS)
    for dither in torch.rand(count, generator=generator) - 0.5:
        with suppress(IndexError, RuntimeError):  # a computed index has left its range
            results = evaluate(graph, inputs, write, partial(read, dither), compute)
            yield {name: to_numpy(x) for name, x in results.items()}


def _runs_by_taps(
    graph: Graph, inputs: Mapping[str, Array], options: Options
) -> Iterator[dict[str, Array]]:
    """One run, if there are FP16 convolutions, with their sums rounded after each tap.

    Unlike noise, that error is the same all over a flat part of a map, so a norm can magnify it.
    """

    def is_summed_in_fp16(node: Node) -> bool:
        dtype = node.specs[0].dtype
        held = working_type(node, options.precision) if dtype == "float32" else dtype
        return isinstance(node.op, Conv) and not node.op.int8 and held == "float16"

    def compute(node: Node, *xs: torch.Tensor) -> Any:
        return _by_taps(node.op, *xs) if is_summed_in_fp16(node) else by_reference(node, *xs)

    if any(map(is_summed_in_fp16, graph.layers)):
        with suppress(IndexError, RuntimeError):
            run, overflows = evaluate_rounded(
                graph, inputs, options.precision, options.tf32, compute
            )
            yield from () if overflows else [run]


def _by_taps(op: Any, x: torch.Tensor) -> torch.Tensor:
    padded: Any = F.pad(x.float(), pad_order(op.margins))
    weight: Any = to_torch(op.weight, torch.float16).float()
    total = torch.zeros(())
    for tap in np.ndindex(weight.shape[2:]):
        axes = zip(tap, op.dilation, op.reach, padded.shape[2:], strict=True)
        window = [slice(t * d, n - reach + 1 + t * d) for t, d, reach, n in axes]
        parts = padded[(..., *window)], weight[(..., *tap)][(..., *(None,) * op.spatial)]
        total = (total + getattr(F, op.kind)(*parts, None, op.stride, 0, 1, op.groups)).half()
    if op.bias is not None:
        total = total + to_torch(op.bias, torch.float16).reshape(-1, *(1,) * op.spatial)
    return total.to(x.dtype)


def _multiplies(node: Node) -> bool:
    """Whether TF32 applies to it."""
    return isinstance(node.op, Filter | MatMul)
