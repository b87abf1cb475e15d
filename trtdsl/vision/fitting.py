"""Fitting a recipe to what a model puts out: its task, its threshold and its number of classes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import to_numpy
from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.graph.tensor import node_of
from trtdsl.network import Network, graph_of
from trtdsl.optional import has_torch
from trtdsl.program.bounds import bounds_of
from trtdsl.runtime.cuda import has_gpu
from trtdsl.vision.channels import calling, channels_first, ports_of
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.sizes import fitting_size, scale_of

_GIVE_THE_TASK = (
    'Give task="image" for a new image or task="semantic" for a mask; on the command line, '
    "--frame task=image."
)
_NO_SCORES = ("relu", "leaky_relu", "prelu", "tanh", "hardtanh", "minimum", "maximum")
_LIKENESS = 0.25
"""The relative error below which an output is the input over again."""


def recipe_for(model: Network | Engine, options: Mapping[str, Any]) -> Recipe:
    given = {name: value for name, value in options.items() if value is not None}
    if model.metadata.get("frames") and given.keys() <= {"names", "bits"}:
        recipe = Recipe.of(model.metadata, (1, 3, "h", "w"), given)
        return _with_names(recipe, recipe.classes, "names" in given)
    model = channels_first(model)
    recipe = Recipe.of(model.metadata, only_input(ports_of(model)[0], model.metadata).shape, given)
    if "head" in model.metadata and recipe.task != (own := model.metadata.get("task", recipe.task)):
        raise TrtDslError(f"This model's task is {own!r}. Leave out task.")
    name, output = _first_output(model)
    shape, bounds = output.shape, _bounds(model)
    channels = max(shape[1], 0) if len(shape) > 1 and isinstance(shape[1], int) else 0
    fits = len(shape) == 4 and (channels in (1, 3) if recipe.task == "image" else channels)
    if recipe.is_dense and not fits:
        advice = ' For a classifier, give task="classify".' * (len(shape) == 2)
        wanted = "1 or 3" if recipe.task == "image" else "classes"
        raise TrtDslError(
            f"The task {recipe.task!r} needs an output of (n, {wanted}, h, w), not "
            f"{tuple(shape)}.{advice}"
        )
    if recipe.task == "image":
        return recipe
    if recipe.task == "semantic":
        if output.dtype in ("int32", "int64"):
            raise TrtDslError("A mask is made from scores, not labels. Cut off the model's argmax.")
        if "task" not in given:
            _check_it_segments(model)
        if channels == 1 and "threshold" not in given:
            recipe = dataclasses.replace(recipe, threshold=_threshold(recipe.threshold, bounds))
        recipe = dataclasses.replace(recipe, classes=max(channels, 2))
    elif recipe.task == "classify":
        if len(shape) != 2:
            raise TrtDslError(
                f"A classifier's output is (n, classes), not {tuple(shape)}. Pool or flatten it."
            )
        logits = name == "logits" if bounds is None else not 0 <= bounds[0] <= bounds[1] <= 1
        softmax = logits if recipe.softmax is None else recipe.softmax
        if softmax and channels == 1:
            raise TrtDslError("The softmax of one class is always 1. End the model in a sigmoid.")
        recipe = dataclasses.replace(recipe, classes=channels, softmax=softmax)
    elif recipe.head is None:
        raise TrtDslError(f"The task {recipe.task!r} takes a detector from trtdsl.models.")
    return _with_names(recipe, recipe.classes, "names" in given)


def only_input(inputs: Mapping[str, Any], metadata: Mapping[str, Any]) -> Any:
    if metadata.get("frames"):
        raise TrtDslError(
            "This model takes frames already. Its options were fixed when it was made."
        )
    if len(inputs) != 1:
        raise TrtDslError("Frames need a model with one input. Call this one with arrays.")
    return next(iter(inputs.values()))


def threshold_of(metadata: Mapping[str, Any], bounds: Sequence[float] | None) -> float:
    """0 for logits, and else the middle of the output's range: 0.5 after a sigmoid."""
    noted = float(metadata.get("threshold", 0.0))
    if bounds is None or noted not in (0, 0.5):  # those two may date from before an edit
        return noted
    low, high = bounds
    return 0.0 if low < 0 < high or math.isinf(high - low) else (low + high) / 2


def _threshold(noted: float, bounds: Sequence[float] | None) -> float:
    threshold = threshold_of({"threshold": noted}, bounds)
    if bounds and not bounds[0] <= threshold < bounds[1]:
        raise TrtDslError(
            f"The model's output is from {bounds[0]:g} to {bounds[1]:g}, so every pixel would be "
            "on one side of the threshold. Give threshold."
        )
    return threshold


def _first_output(model: Network | Engine) -> tuple[str, Any]:
    return next(iter(ports_of(model)[1].items()))


def _bounds(model: Network | Engine) -> Sequence[float] | None:
    if isinstance(model, Network):
        return bounds_of(graph_of(model))
    return executor_of(model).program.description.bounds


def _with_names(recipe: Recipe, count: int, are_given: bool) -> Recipe:
    names = list(recipe.names)
    if recipe.task == "semantic" and count == 2 and len(names) == 1:
        names.insert(0, "background")
    if names and count and len(names) != count:
        problem = f"There are {len(names)} class names ({listing(names)}) for {count} classes."
        if are_given:
            background = ", the background too" * (recipe.task == "semantic")
            raise TrtDslError(f"{problem} Give a name for each of the model's{background}.")
        warn(f"{problem} The classes go by their numbers, unless you give names.")
        names = []
    return dataclasses.replace(recipe, names=names or ())


def _check_it_segments(model: Network | Engine) -> None:
    """A denoiser has the shapes of a segmenter with as many classes as the image has channels."""
    x, (name, y) = only_input(ports_of(model)[0], {}), _first_output(model)
    is_told = "task" in model.metadata
    last = node_of(model.outputs[name]).op.kind if isinstance(model, Network) else None
    if isinstance(model, Network) and not is_told and scale_of(model) >= 2:
        raise TrtDslError(f"This model's output is larger than its input. {_GIVE_THE_TASK}")
    if x.shape[1] != y.shape[1] or last in ("softmax", "log_softmax"):
        return
    if _returns_its_input(model):
        raise TrtDslError(f"This model returns its image, as a denoiser does. {_GIVE_THE_TASK}")
    if not is_told and y.shape[1] == 3 and name != "logits":
        problem = "This model's three output channels may be colours or classes."
        if last in _NO_SCORES:
            raise TrtDslError(f"{problem} {_GIVE_THE_TASK}")
        warn(f"{problem} They are taken for classes. {_GIVE_THE_TASK}")


def _returns_its_input(model: Network | Engine) -> bool:
    """Tried on a smooth picture. False where the model can't be run."""
    run: Any
    if isinstance(model, Network):
        if not has_torch() or not all(node.op.has_reference for node in graph_of(model).layers):
            return False
        (x,) = model.inputs.values()
        batch = x.shape[0] if isinstance(x.shape[0], int) else 1
        run, shape = model.evaluate, (batch, x.shape[1], *fitting_size(model, (64, 64)))
    elif has_gpu():
        run, shape = calling(model), only_input(ports_of(model)[0], {}).ranges[0].opt
    else:
        return False
    _, channel, row, column = np.indices([int(size) for size in shape], np.float32)
    picture = 0.5 + 0.35 * np.sin(row / 7 + channel / 2) * np.cos(column / 9)
    results = run(picture)
    result = to_numpy(next(iter(results.values())) if isinstance(results, dict) else results)
    return result.shape == picture.shape and bool(
        np.abs(result - picture).mean() < _LIKENESS * np.abs(picture - picture.mean()).mean()
    )
