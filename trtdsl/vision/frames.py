"""Putting a model between the steps that take a frame to it, and its output to an answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network
from trtdsl.vision.boxes import objects
from trtdsl.vision.channels import TO_LAST, channels_first, is_channels_last
from trtdsl.vision.fitting import only_input, recipe_for
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.sizes import fitting_size, scale_of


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
    "semantic", "image" or "classify", for a network that is imported or written by hand.
    """
    return with_frames(net, {name: value for name, value in locals().items() if name != "net"})


def with_frames(net: Network, options: Mapping[str, Any]) -> Network:
    only_input(net.inputs, net.metadata)
    net = channels_first(net)
    return with_recipe(net, recipe_for(net, options))


def with_recipe(net: Network, recipe: Recipe) -> Network:
    framed = Network()
    batch, channels, *_ = only_input(net.inputs, net.metadata).shape
    frames = framed.input(
        "frames", (batch if isinstance(batch, int) else "n", "h", "w", 3), "uint8"
    )
    x = fed = before(frames, recipe, int(channels))
    if recipe.is_dense:
        with scope("frames"):
            fed = _padded(x, net)
    results = net(fed)
    results = results if isinstance(results, dict) else dict.fromkeys(net.outputs, results)
    if recipe.is_dense:
        with scope("answer"):
            first = next(iter(results.values()))
            results = {"first": _unpadded(first, net, x.shape[2:], fed.shape[2:], recipe)}
    scale = scale_of(net) if recipe.is_dense else 1
    for name, result in after(results, frames.shape, recipe, scale).items():
        framed.output(name, result)
    framed.metadata = net.metadata | dataclasses.asdict(recipe) | {"frames": True}
    return framed


def preparation(net: Network, options: Mapping[str, Any]) -> Network:
    """A network from frames to the model's input."""
    is_last, net = is_channels_last(net), channels_first(net)
    shape = only_input(net.inputs, net.metadata).shape
    recipe, first = Recipe.of(net.metadata, shape, options), Network()
    x = before(first.input("frames", ("n", "h", "w", 3), "uint8"), recipe, int(shape[1]))
    x = _padded(x, net) if recipe.is_dense else x
    first.output("input", x.permute(TO_LAST) if is_last else x)
    return first


def before(frames: Tensor, recipe: Recipe, channels: int) -> Tensor:
    """A detector gets a letterbox, a classifier the central square, and a UNet the whole frame."""
    with scope("frames", precision="fp32"):
        if recipe.size and not recipe.is_dense and recipe.task != "classify":
            frames = recipe.letterbox(frames.shape[1:]).apply(frames)
        x = frames.to("float32").permute(0, 3, 1, 2)
        if recipe.size and recipe.task == "classify":
            x = ops.interpolate(_central_square(x), recipe.size, mode="bilinear", antialias=True)
        elif recipe.size and recipe.is_dense:
            x = ops.interpolate(x, recipe.size, mode="bilinear")
        x = ops.flip(x, 1) if recipe.bgr else x
        x = (x * np.reshape(LUMA, (3, 1, 1))).sum(1, keepdim=True) if channels == 1 else x
        y: Tensor = recipe.normalised(x)
        return y


LUMA = (0.299, 0.587, 0.114)


def after(
    results: Mapping[str, Tensor], frames: Shape, recipe: Recipe, scale: float
) -> dict[str, Tensor]:
    """`scale` is the size of the model's output over that of its input."""
    first, *others = results.values()
    if recipe.head == "retinanet":
        return dict(results)
    if recipe.task == "semantic":
        with scope("answer"):
            return {"mask": _mask(_resized(first, frames[1:3]), recipe)}
    with scope("answer", precision="fp32"):
        if recipe.task == "image":
            first = _resized(first, tuple(size * _enlargement(scale) for size in frames[1:3]))
            pixels = ops.round(ops.clamp(recipe.restored(first), 0, 255))
            return {"pixels": pixels.permute(0, 2, 3, 1).to("uint8")}
        if recipe.task == "classify":
            return {"scores": first.softmax(1) if recipe.softmax else first}
        found = objects(first, recipe, recipe.letterbox(frames[1:]))
        return found | dict(zip(["prototypes"], others, strict=False))


def _mask(logits: Tensor, recipe: Recipe) -> Tensor:
    classes = int(logits.shape[1])
    labels = logits[:, 0] > recipe.threshold if classes == 1 else logits.argmax(1)
    return labels.to("uint8" if classes <= 256 else "int32")


def _unpadded(y: Tensor, net: Network, seen: Shape, fed: Shape, recipe: Recipe) -> Tensor:
    """The part of the output that stands for the image, which was padded from `seen` to `fed`."""
    scale = scale_of(net)
    times = _enlargement(scale) if recipe.task == "image" else 1
    whole = tuple(size * times for size in fed)
    if times * 0.999 < scale < times:  # unpadded convolutions lose a border, and stretch nothing
        lost = [size - kept for size, kept in zip(whole, y.shape[2:], strict=True)]
        y = ops.pad(y, [m for n in lost[::-1] for m in (n // 2, n - n // 2)], "replicate")
    elif seen != fed and scale != times:
        y = _resized(y, whole)
    elif scale != times:
        return y
    wanted = tuple(size * times for size in seen)
    return y if y.shape[2:] == wanted else y[..., : wanted[0], : wanted[1]]


def _enlargement(scale: float) -> int:
    return max(round(scale), 1)


def _resized(x: Tensor, size: Shape) -> Tensor:
    return x if x.shape[2:] == size else ops.interpolate(x, size, mode="bilinear")


def _central_square(x: Tensor) -> Tensor:
    side = minimum(*x.shape[2:])
    for dim in (2, 3):
        x = ops.index_select(x, dim, ops.arange(side) + (x.shape[dim] - side) // 2)
    return x


def _padded(x: Tensor, net: Network) -> Tensor:
    """Zeros below and to the right, up to a size that the network can take."""
    height, width = fitting_size(net, x.shape[2:])
    return ops.pad(x, [0, width - x.shape[3], 0, height - x.shape[2]])
