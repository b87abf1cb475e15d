"""An engine as a file that Ultralytics' `YOLO` loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtdsl import ops
from trtdsl.backend.capabilities import capabilities_of
from trtdsl.backend.installing import this_machine
from trtdsl.backend.release import find_release, kind_of
from trtdsl.engine import Engine, dispatcher_of
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike, write_file
from trtdsl.graph.scope import scope
from trtdsl.network import Network, network_of
from trtdsl.program.shapes import Port
from trtdsl.program.ultralytics import TASKS
from trtdsl.vision.fitting import only_input, recipe_for
from trtdsl.vision.recipe import Recipe

_INPUT = "images"


def export_ultralytics(model: Engine | Network, path: PathLike) -> Path:
    """Write a YOLO as an engine that `ultralytics.YOLO(path)` loads. That takes classic TensorRT.

    Ultralytics finds the input by its own name for it, so an Engine is built again, for the same
    shapes and precision. A Network is built in FP16, for one image of the size it was trained at.
    """
    if not isinstance(model, Engine | Network):
        raise TrtDslError(f"Give an Engine or a Network, not {type(model).__name__}.")
    if Path(path).suffix != ".engine":
        raise TrtDslError(f"Ultralytics knows an engine by its suffix. Name {path} *.engine.")
    recipe = _recipe(model)
    engine = _rebuilt(model, recipe)
    if not capabilities_of(kind_of(engine.plan)).loads_elsewhere:
        warn(
            "Ultralytics can't load a plan of TensorRT-RTX. Get classic TensorRT, and export "
            f"again: {this_machine().remedy('classic')}"
        )
    header = json.dumps(_notes(recipe, only_input(engine.inputs, {}))).encode()
    write_file(path, len(header).to_bytes(4, "little") + header + engine.plan)
    return Path(path)


def _recipe(model: Engine | Network) -> Recipe:
    about = model.metadata
    if about.get("frames") or about.get("task") not in TASKS or about.get("head") == "retinanet":
        raise TrtDslError(
            "Ultralytics takes a whole YOLO, as models.yolo gives it, and prepares frames itself. "
            "Leave out part and for_frames."
        )
    if about.get("architecture") == "RT-DETR":
        raise TrtDslError("Ultralytics expects other boxes of an RT-DETR. Run it with a Predictor.")
    recipe = recipe_for(model, {})
    if recipe.softmax or set(recipe.mean) != {0} or set(recipe.std) != {1} or not recipe.size:
        raise TrtDslError(
            "Ultralytics gives a model values from 0 to 1 at the size it was trained at, and "
            "expects scores. This one differs, so run it with a Predictor."
        )
    return recipe


def _rebuilt(model: Engine | Network, recipe: Recipe) -> Engine:
    if isinstance(model, Network):
        batch, *rest = only_input(model.inputs, {}).shape
        shape = (batch if isinstance(batch, int) else 1, int(rest[0]), *(recipe.size or ()))
        return for_ultralytics(model).build_engine(shape, specialize=False)
    (shapes, *others), origin = only_input(model.inputs, {}).ranges, dispatcher_of(model).origin
    if others or (shapes.min != shapes.max and shapes.min[2:] == shapes.max[2:]):
        raise TrtDslError(
            "Ultralytics takes one fixed shape, or one Range in which the height and width vary. "
            "Build the engine for one of those."
        )
    is_fit = list(model.inputs) == [_INPUT] and recipe.head != "anchors"
    if is_fit and (origin is None or kind_of(model.plan) == find_release().kind):
        return model
    if origin is None:
        raise TrtDslError(
            f"Ultralytics needs an input named {_INPUT!r}, and a plain plan can't be changed. Give "
            "the network, as in export_ultralytics(models.yolo('best.pt'), 'best.engine')."
        )
    options = origin.options
    return for_ultralytics(network_of(origin.graph, origin.metadata)).build_engine(
        next(iter(origin.ranges[0].values())),
        options.precision,
        tf32=options.tf32,
        verify=options.verify,
        rewrites=options.rewrites,
        cache=options.cache,
        device=options.device,
        optimization_level=options.optimization_level,
        specialize=False,
    )


def for_ultralytics(net: Network) -> Network:
    """With its names for the ports, and its columns in place of YOLOv5's and Darknet's rows."""
    new, x = Network(), only_input(net.inputs, {})
    sizes = [size if isinstance(size, int) else str(size) for size in x.shape]
    results = net(new.input(_INPUT, sizes, x.dtype))
    first, *others = results.values() if isinstance(results, Mapping) else [results]
    new.metadata = dict(net.metadata)
    if net.metadata.get("head") == "anchors":
        end = 5 + net.metadata["classes"]
        with scope("columns", precision="fp32"):
            rest = [first[..., end:]] if first.shape[2] != end else []
            parts = [first[..., :4], first[..., 5:end] * first[..., 4:5], *rest]
            first = ops.cat(parts, dim=2).transpose(1, 2)
        new.metadata["head"] = "cells"
    for index, y in enumerate([first, *others]):
        new.output(f"output{index}", y)
    return new


def _notes(recipe: Recipe, x: Port) -> dict[str, Any]:
    (shapes,), is_dynamic = x.ranges, -1 in x.shape
    return {
        "task": recipe.task,
        "names": dict(enumerate(recipe.names or map(str, range(recipe.classes)))),
        "stride": recipe.stride,
        "imgsz": recipe.size
        if shapes.holds((*shapes.opt[:2], *(recipe.size or ())))
        else shapes.opt[2:],
        "batch": shapes.max[0],
        "channels": shapes.max[1],
        "end2end": recipe.head == "end2end",
        "args": {"dynamic": is_dynamic},
    } | ({"kpt_shape": recipe.kpt_shape} if recipe.task == "pose" else {})
