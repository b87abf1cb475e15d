"""Accuracy on a data set: the source model and its engines, side by side."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.graph.spec import Precision
from trtdsl.network import Network
from trtdsl.runtime.cuda import has_gpu
from trtdsl.validation.datasets import open_dataset
from trtdsl.validation.datasets.dataset import Dataset
from trtdsl.validation.metrics import TASKS
from trtdsl.validation.metrics.average_precision import CONFIDENT
from trtdsl.validation.report import Scores, Validation
from trtdsl.validation.runners import runners_for
from trtdsl.validation.scoring import Scoring
from trtdsl.vision.predictor import recipe_of
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import name_of

__all__ = ["Validation", "validate"]


def validate(
    model: Network | Engine,
    data: PathLike,
    *,
    labels: PathLike | None = None,
    split: str | None = None,
    ignore: int | None = None,
    precisions: Precision | Sequence[Precision] = "fp16",
    int8: PathLike | None = None,
    others: Mapping[str, Network | Engine] | None = None,
    max_drop: float | None = None,
    **options: Any,
) -> Validation:
    """The accuracy and speed of a model, of its engine in each precision, and of `others`.

    `data` is a data.yaml, COCO's JSON or a folder. With no labels, the rest are held to the model's
    own results. `int8` is a folder to calibrate on, and `options` are those of a Predictor.
    """
    if not all(isinstance(each, Network | Engine) for each in (model, *(others or {}).values())):
        raise TrtDslError("Give a Network or an Engine, as from trtdsl.models.load.")
    if max_drop is not None and not (isinstance(max_drop, numbers.Real) and 0 <= max_drop < 1):
        raise TrtDslError(f"max_drop is from 0 to 1, with 0.01 for one point, not {max_drop!r}.")
    precisions = [precisions] if isinstance(precisions, str) else precisions
    options = {name: value for name, value in options.items() if value is not None}
    if "classes" in options and "head" not in options:
        raise TrtDslError("Every class is scored, each by itself too. Leave out classes.")
    fit = "letterbox" if Path(labels or data).suffix.lower() == ".json" else "val"
    runners = runners_for(model, precisions, int8, others or {}, options, fit)
    recipe = recipe_of(next(iter(runners.values())))
    if recipe.task not in TASKS:
        raise TrtDslError(f"There is no metric for the task {recipe.task!r}. Use trtdsl compare.")
    dataset = open_dataset(Path(data), recipe, Path(labels) if labels else None, split, ignore)
    if not dataset.is_labelled and len(runners) == 1:
        lack = "no other model" if has_gpu() else "no GPU for an engine"
        raise TrtDslError(
            f"No labels were found for {data}, and there is {lack}, so nothing can be measured. "
            "Give --labels, or something to compare: --also MODEL, or --int8 FOLDER."
        )
    names = [name_of(n, recipe.names or dataset.names) for n in range(recipe.classes)]
    scoring = Scoring(runners, dataset, names)
    scoring.run(dataset.samples)
    if not scoring.images:
        raise TrtDslError(f"None of the images can be read. {scoring.broken[0]}")

    figures = {name: metric.figures() for name, metric in scoring.metrics.items()}
    if not (counts := next(iter(figures.values())).counts):
        who = (
            "The labels have" if dataset.is_labelled else "There are no labels, and the model finds"
        )
        raise TrtDslError(f"{who} nothing in {data}, so nothing can be measured. Give other data.")
    rows = {}
    for name, (overall, by_class, _) in figures.items():
        device = "TensorRT" if has_gpu() and name != "source" else "PyTorch reference, CPU"
        rows[name] = Scores(overall, by_class, scoring.milliseconds(name), device)
    notes = [*dataset.notes, *scoring.notes, *_notes(recipe, dataset)]
    if not has_gpu():
        simulated = " INT8 is simulated." * bool(int8)
        notes.append(
            f"There is no GPU, so no engine ran, in {' or '.join(precisions) or 'any precision'}. "
            f"These figures come from the PyTorch reference on the CPU.{simulated}"
        )
    notes += [
        f"{name} has other preprocessing: {runner.preprocessing}."
        for name, runner in runners.items()
        if runner.preprocessing != recipe.preprocessing
    ]
    setting = _setting(f"{scoring.images:,} images of {data}", recipe, dataset, next(iter(rows)))
    return Validation(setting, rows, names, counts, scoring.worst, notes, max_drop)


def _setting(images: str, recipe: Recipe, data: Dataset, first: str) -> str:
    against = (
        "their labels" if data.is_labelled else f"the {first}'s results, as there are no labels"
    )
    lines = [f"{images}, against {against}.", f"Preprocessing: {recipe.preprocessing}."]
    if recipe.head:
        nms = "" if recipe.head == "retinanet" else f", of scores above {recipe.score_threshold:g}"
        sure = "" if data.is_labelled else f" The {first}'s above {CONFIDENT} stand in for labels."
        lines.append(f"mAP as in {'Ultralytics' if data.is_yolo else 'COCO'}{nms}.{sure}")
    return "\n".join(lines)


def _notes(recipe: Recipe, data: Dataset) -> Iterable[str]:
    if recipe.task == "segment" and data.is_yolo and data.has_outlines:
        yield "Masks are scored in the image's own pixels. Ultralytics' val uses a quarter scale."
    if recipe.task == "pose":
        yield "Only the boxes are scored, not the keypoints."
    if recipe.task == "segment" and data.is_labelled and not data.has_outlines:
        yield "Only the boxes are scored, as not every label has an outline."
    if (
        recipe.head not in (None, "retinanet")
        and data.is_labelled
        and recipe.score_threshold > 0.01
    ):
        yield "mAP is usually taken of scores above 0.001, and is lower at this threshold."
