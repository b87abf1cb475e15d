"""Putting a model between the steps that take a frame to it, and its output to an answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network, graph_of, network_of
from trtdsl.passes.normalise.plain_forms import without_kernels
from trtdsl.vision.channels import TO_LAST, channels_first, is_channels_last
from trtdsl.vision.fitting import only_input, recipe_for
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.sizes import fitting_size, scale_of
from trtdsl.vision.tasks import task_for
from trtdsl.vision.tasks.task import View


def for_frames(
    net: Network,
    *,
    task: str | None = None,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool | None = None,
    names: Sequence[str] | Mapping[int, str] | Path | None = None,
    threshold: float | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_count: int | None = None,
    candidates: int | None = None,
    by_class: bool | None = None,
    multi_label: bool | None = None,
    nms_plugin: bool | None = None,
) -> Network:
    """A network from uint8 frames (n, h, w, 3) to masks, boxes, class scores or new images.

    What isn't given comes from the model. `mean` and `std` apply to values from 0 to 1. `task` is
    "semantic", "image" or "classify", for a network that is imported or written by hand. The result
    builds as one plain plan, so a kernel is replaced by its plain form.
    """
    return with_frames(net, {name: value for name, value in locals().items() if name != "net"})


def with_frames(net: Network, options: Mapping[str, Any]) -> Network:
    only_input(net.inputs, net.metadata)
    net = channels_first(net)
    return with_recipe(net, recipe_for(net, options))


def with_recipe(net: Network, recipe: Recipe) -> Network:
    framed, task = Network(), task_for(recipe)
    batch, channels, *_ = only_input(net.inputs, net.metadata).shape
    frames = framed.input(
        "frames", (batch if isinstance(batch, int) else "n", "h", "w", 3), "uint8"
    )
    view = _view(net, recipe, frames)
    results = net(task.before(frames, int(channels), view.fed))
    results = results if isinstance(results, dict) else dict.fromkeys(net.outputs, results)
    for name, result in task.after(results, view).items():
        framed.output(name, result)
    framed.metadata = net.metadata | dataclasses.asdict(recipe) | {"frames": True}
    return plain(framed)


def preparation(net: Network, options: Mapping[str, Any]) -> Network:
    """A network from frames to the model's input."""
    is_last, net = is_channels_last(net), channels_first(net)
    shape = only_input(net.inputs, net.metadata).shape
    recipe, first = Recipe.of(net.metadata, shape, options), Network()
    frames = first.input("frames", ("n", "h", "w", 3), "uint8")
    seen = tuple(recipe.size or frames.shape[1:3])
    fed = fitting_size(net, seen) if recipe.is_dense else seen
    x = task_for(recipe).before(frames, int(shape[1]), fed)
    first.output("input", x.permute(TO_LAST) if is_last else x)
    return plain(first)


def _view(net: Network, recipe: Recipe, frames: Tensor) -> View:
    frame = frames.shape[1:3]
    seen = tuple(recipe.size or frame)
    return (
        View(frame, fitting_size(net, seen), scale_of(net))
        if recipe.is_dense
        else View(frame, seen)
    )


def plain(net: Network) -> Network:
    return network_of(without_kernels(graph_of(net)), net.metadata)
