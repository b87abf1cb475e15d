"""Putting a model between the steps that take a frame to it, and its output to an answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.compile.profiles import choose_profile, multiple_of
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import named_part
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, maximum, minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network, graph_of
from trtdsl.vision.boxes import objects
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.recipe import Recipe


def for_frames(
    net: Network,
    *,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool | None = None,
    names: Sequence[str] | None = None,
    threshold: float | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_count: int | None = None,
    candidates: int | None = None,
    by_class: bool | None = None,
    nms_plugin: bool | None = None,
) -> Network:
    """A network from uint8 frames (n, h, w, 3) to masks, boxes or class scores for those frames.

    What isn't given comes from the model's metadata. `mean` and `std` apply to values from 0 to 1.
    """
    return with_frames(net, {name: value for name, value in locals().items() if name != "net"})


def with_frames(net: Network, options: Mapping[str, Any]) -> Network:
    model_input = only_input(net.inputs, net.metadata)
    recipe = Recipe.of(net.metadata, model_input.shape, options)
    framed = Network()
    frames = framed.input("frames", ("n", "h", "w", 3), "uint8")
    x = before(frames, recipe, int(model_input.shape[1]))
    shape = x.shape
    if recipe.task == "semantic":
        with scope("frames"):
            x = _padded(x, net)
    results = net(x)
    results = results if isinstance(results, dict) else dict.fromkeys(net.outputs, results)
    for name, result in after(results, frames.shape, recipe, shape).items():
        framed.output(name, result)
    framed.metadata = net.metadata | dataclasses.asdict(recipe) | {"frames": True}
    return framed


def preparation(net: Network, options: Mapping[str, Any]) -> Network:
    """A network from frames to the model's input."""
    shape = only_input(net.inputs, net.metadata).shape
    recipe, first = Recipe.of(net.metadata, shape, options), Network()
    x = before(first.input("frames", ("n", "h", "w", 3), "uint8"), recipe, int(shape[1]))
    first.output("input", _padded(x, net) if recipe.task == "semantic" else x)
    return first


def only_input(inputs: Mapping[str, Any], metadata: Mapping[str, Any]) -> Any:
    if metadata.get("frames"):
        raise TrtDslError(
            "This model takes frames already. Its options were fixed when it was made."
        )
    if len(inputs) != 1:
        raise TrtDslError("Frames need a model with one input. Call this one with arrays.")
    return next(iter(inputs.values()))


def before(frames: Tensor, recipe: Recipe, channels: int) -> Tensor:
    """A detector gets a letterbox, a classifier the central square, and a UNet the whole frame."""
    with scope("frames", precision="fp32"):
        if recipe.size and recipe.task not in ("semantic", "classify"):
            frames = _letterbox(frames.shape, recipe).apply(frames)
        x = frames.to("float32").permute(0, 3, 1, 2)
        if recipe.size and recipe.task == "classify":
            x = ops.interpolate(_central_square(x), recipe.size, mode="bilinear", antialias=True)
        elif recipe.size and recipe.task == "semantic":
            x = ops.interpolate(x, recipe.size, mode="bilinear")
        x = ops.flip(x, 1) if recipe.bgr else x
        x = (x * np.reshape(LUMA, (3, 1, 1))).sum(1, keepdim=True) if channels == 1 else x
        y: Tensor = recipe.normalised(x)
        return y


LUMA = (0.299, 0.587, 0.114)


def after(
    results: Mapping[str, Tensor], frames: Shape, recipe: Recipe, seen: Shape
) -> dict[str, Tensor]:
    """`seen` is the shape of what `before` made."""
    first, *others = results.values()
    if recipe.head == "retinanet":
        return dict(results)
    if recipe.task == "semantic":
        with scope("answer"):
            return {"mask": _mask(first, frames[1:3], recipe, seen[2:])}
    with scope("answer", precision="fp32"):
        if recipe.task == "classify":
            return {"scores": first.softmax(1) if "logits" in results else first}
        found = objects(first, recipe, _letterbox(frames, recipe))
        return found | dict(zip(["prototypes"], others, strict=False))


def _mask(logits: Tensor, size: Shape, recipe: Recipe, seen: Shape) -> Tensor:
    if logits.ndim != 4:
        raise TrtDslError(f"A mask needs an output of (n, classes, h, w), not {logits.shape}.")
    if logits.shape[2:] != seen:
        logits = logits[..., : seen[0], : seen[1]]
    if logits.shape[2:] != size:
        logits = ops.interpolate(logits, size, mode="bilinear")
    classes = int(logits.shape[1])
    labels = logits[:, 0] > recipe.threshold if classes == 1 else logits.argmax(1)
    return labels.to("uint8" if classes <= 256 else "int32")


def _letterbox(frames: Shape, recipe: Recipe) -> Letterbox:
    if recipe.size is None:
        raise TrtDslError("Give size, the height and width that the detector is to see.")
    return Letterbox((frames[1], frames[2]), (recipe.size[0], recipe.size[1]))


def _central_square(x: Tensor) -> Tensor:
    side = minimum(*x.shape[2:])
    for dim in (2, 3):
        x = ops.index_select(x, dim, ops.arange(side) + (x.shape[dim] - side) // 2)
    return x


def _padded(x: Tensor, net: Network) -> Tensor:
    """Zeros below and to the right, up to a size that the network can take."""
    graph = graph_of(net)
    (model_input,) = graph.inputs.values()
    least = choose_profile(graph, None).range_of(model_input.shape).min
    margins = []
    for axis in (3, 2):
        size, wanted = x.shape[axis], model_input.shape[axis]
        if not isinstance(wanted, int):
            name, step = named_part(wanted)
            step *= multiple_of(graph, name)
            wanted = maximum((size + step - 1) // step, -(-least[axis] // step)) * step
        margins += [0, wanted - size]
    return ops.pad(x, margins)
