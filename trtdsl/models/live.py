"""Holding a network to the `forward` of the live module that it was read from."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.binding import bind_sizes, named_part
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import substitute, variables
from trtdsl.importer.capture import capture
from trtdsl.importer.replay import replay
from trtdsl.models import agreement
from trtdsl.models.layout import Layout
from trtdsl.network import Network, graph_of
from trtdsl.ops.convolution import Conv
from trtdsl.optional import torch
from trtdsl.torch_modules import as_reference, named_tensors
from trtdsl.weights.wrappers import is_for_training, parts_of

_NO_FORWARD = ("_forward_unimplemented", "LightningModule.forward")
_LARGE = 4096
_LEAST_SIDES = {1: (96,), 2: (64, 96), 3: (8, 16, 16)}
_TRIAL_SIDES: dict[int, list[tuple[int, ...]]] = {
    1: [(256,), (4096,)],
    2: [(64, 96), (256, 256)],
    3: [(16, 32, 32), (96, 96, 96)],
}
"""The second is for deep models, and those with no padding."""


def has_forward(module: Any) -> bool:
    """A training wrapper or a container often has none."""
    is_live = isinstance(module, torch.nn.Module)
    return is_live and getattr(module.forward, "__qualname__", "") not in _NO_FORWARD


def runnable(module: Any, path: list[str]) -> Any:
    """The outermost module with a `forward` on the way to `path`, or None."""
    on_the_way = (
        part
        for name, part in module.named_modules(remove_duplicate=False)
        if parts_of(name) == path[: len(parts_of(name))]
    )
    return next(filter(has_forward, on_the_way), None)


def only_model(module: Any) -> Any:
    """The module, or if that has no `forward`, its one part with weights that isn't a loss."""
    while isinstance(module, torch.nn.Module) and not has_forward(module):
        parts = [part for name, part in module.named_children() if not is_for_training(name, {})]
        parts = [part for part in parts if part.state_dict()]
        module = parts[0] if len(parts) == 1 else None
    return module if has_forward(module) else None


def departure(module: Any, nets: Sequence[Network], layout: Layout) -> str | None:
    """How the module's results differ from the last network's. None if they are any one's."""
    with as_reference(module):
        for path, value in layout.trial.values():
            owner, _, attribute = path.rpartition(".")
            owners = (part for name, part in module.named_modules() if name.endswith(owner))
            for part in (part for part in owners if attribute in vars(part)):
                is_list = isinstance(getattr(part, attribute), tuple | list)
                setattr(part, attribute, (value,) if is_list else value)
        try:
            x, expected = next(_runs(module, _shapes(graph_of(nets[0]))))
        except TrtDslError as error:
            return str(error)
    for net in nets:
        if not (problem := _difference(net, x, expected, layout.returns_more)):
            return None
    return f"its forward computes something else: {problem}."


def imported(module: Any, like: Network) -> Network:
    """The whole of `forward`, with the names of the network that fell short of it."""
    outputs = {name: y.ndim for name, y in like.outputs.items()}
    net = _exported(module, _shapes(graph_of(like)), outputs)
    net.metadata = {key: like.metadata[key] for key in ("task", "names") if key in like.metadata}
    if "mean" in like.metadata:
        warn(
            f"This {type(module).__name__} does more than its layers tell, so it is imported "
            "whole, and images aren't normalised for it. If it expects that, give mean and std."
        )
    return net


def imported_unknown(module: Any, shape: tuple[int, ...] | None) -> Network:
    """A module of no known layout. Without a `shape`, it gets one that its convolutions suggest."""
    problem = "it has no convolutions to tell its input by."
    for even in [shape] if shape else _likely_shapes(module):
        try:
            with as_reference(module):
                next(_runs(module, [even]))
        except TrtDslError as error:
            problem = str(error)
            continue
        odd = (*even[:2], *(side + 3 for side in even[2:]))
        return _exported(module, [odd, even], {"logits": len(even)})
    raise TrtDslError(
        f"This {type(module).__name__} has no layout that trtdsl knows, and {problem} Use "
        "trtdsl.from_torch with an example of each of its inputs."
    )


def _likely_shapes(module: Any) -> list[tuple[int, ...]]:
    convs = [part for part in module.modules() if isinstance(part, torch.nn.modules.conv._ConvNd)]
    kinds = sorted({(conv.in_channels, len(conv.kernel_size)) for conv in convs})[:3]
    return [(1, n, *_TRIAL_SIDES[rank][turn]) for turn in (0, 1) for n, rank in kinds]


def _exported(module: Any, shapes: list[tuple[int, ...]], outputs: Mapping[str, int]) -> Network:
    """Exported at the last shape and checked at all. `outputs` are the names for results of
    these ranks."""
    with as_reference(module):
        runs = list(_runs(module, shapes))
        captured = capture(module, (to_torch(runs[-1][0]),), {}, True)
        is_alike = [y.ndim for y in runs[-1][1]] == list(outputs.values())
        names = list(outputs) if is_alike else captured.outputs
        inputs = dict(zip(["image"], captured.shapes.values(), strict=True))
        net = replay(dataclasses.replace(captured, shapes=inputs, outputs=names))
    for x, expected in runs:
        is_taken = x is runs[-1][0] or _takes(graph_of(net), x.shape)
        if is_taken and (problem := _difference(net, x, expected, False)):
            raise TrtDslError(f"It differs from its own export too: {problem}.")
    return net


def _runs(module: Any, shapes: list[tuple[int, ...]]) -> Iterator[tuple[Array, list[Array]]]:
    """Small inputs, with the module's results. It may refuse an odd size."""
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = [to_numpy(y).copy() for _, y in named_tensors(module(to_torch(x)))]
        except Exception as error:  # the user's own code runs here
            if shape != shapes[-1]:
                continue
            raise TrtDslError(
                f"its forward can't be checked, as it fails on the CPU for an input of the shape "
                f"{shape}: {error!r:.300}."
            ) from error
        yield x, results


def _difference(net: Network, x: Array, expected: list[Array], returns_more: bool) -> str | None:
    def run(x: Array) -> dict[str, Array]:
        results = evaluate(graph_of(net), dict.fromkeys(net.inputs, x))
        return {name: to_numpy(y) for name, y in results.items()}

    results, head = run(x), net.metadata.get("head")
    expected = agreement.in_our_form(expected, net.metadata, x.shape)
    if not agreement.difference(results, results, expected, head, returns_more):
        return None
    nudged = run(x + 1e-6 * x[..., ::-1])
    problem = agreement.difference(results, nudged, expected, head, returns_more)
    return problem and f"for an input of the shape {x.shape}, {problem}"


def _shapes(graph: Graph) -> list[tuple[int, ...]]:
    """An odd one if the network takes it, then one that leaves the coarsest map over one cell."""
    (image,) = graph.inputs.values()
    _, channels, *sides = image.shape
    even = []
    for axis, least in enumerate(_LEAST_SIDES[len(sides)], 2):
        name, multiple = named_part(image.shape[axis])
        maps = [node.outputs[0].shape[axis] for node in graph.layers if isinstance(node.op, Conv)]
        sizes = [substitute(n, {name: _LARGE // multiple}) for n in maps if variables(n) == {name}]
        stride = 2 ** round(np.log2(_LARGE / min(sizes, default=_LARGE)))
        wanted = max(stride * (2 if axis == image.ndim - 1 else 1), least)
        workable = workable_sizes(name, graph.conditions) * multiple
        even.append(int(workable[np.abs(workable - wanted).argmin()]))
    odd = (1, int(channels), *(side + 3 for side in even))
    return [*[odd] * _takes(graph, odd), (1, int(channels), *even)]


def _takes(graph: Graph, shape: tuple[int, ...]) -> bool:
    try:
        sizes = bind_sizes(graph.inputs, dict.fromkeys(graph.inputs, shape))
    except TrtDslError:
        return False
    return all(condition.is_met(sizes) for condition in graph.conditions)
