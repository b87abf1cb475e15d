"""The models that are set side by side, each as a Predictor."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, check_choice, listing
from trtdsl.files import PathLike
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.int8 import quantize
from trtdsl.network import Network
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.vision import Predictor
from trtdsl.vision.predictor import recipe_of

_FOR_MAP = {"score_threshold": 0.001, "multi_label": True, "candidates": 3840}
_SHARED = (*_FOR_MAP, "iou_threshold", "max_count", "by_class", "size", "fit", "fill")
_SHARED_BY_ALL = ("task", "mean", "std")


def runners_for(
    model: Network | Engine,
    precisions: Sequence[Precision],
    int8: PathLike | None,
    others: Mapping[str, Network | Engine],
    options: Mapping[str, Any],
    fit: str,
) -> dict[str, Predictor]:
    """The first is the source. Engines are built without `verify`: their error is the question.

    `fit` is for a detector that would otherwise trim its canvas, and so need many engines.
    """
    for precision in precisions:
        check_choice("precision", precision, PRECISIONS)
    if isinstance(model, Engine) and int8:
        raise TrtDslError("An engine can't be quantised. Give the model that it was built from.")
    if taken := sorted(others.keys() & {"source", "engine", "int8", *PRECISIONS}):
        raise TrtDslError(f"{listing(taken)} is the name of a row already. Choose another.")
    if any(isinstance(each, Engine) for each in (model, *others.values())):
        find_gpu()
    settings = _settings(model, list(others.values()), options, fit)

    def runner(each: Network | Engine, reference: bool, precision: Precision = "fp16") -> Predictor:
        fixed = each.metadata.get("frames")
        own = {k: v for k, v in options.items() if k in ("names", "bits")} if fixed else settings
        reference = reference and isinstance(each, Network)
        return Predictor(each, precision=precision, reference=reference, verify=False, **own)

    runners = {"source" if isinstance(model, Network) else "engine": runner(model, True)}
    if isinstance(model, Network) and has_gpu():
        runners |= {precision: runner(model, False, precision) for precision in precisions}
    if isinstance(model, Network) and int8:
        frames = {} if model.metadata.get("frames") else settings
        runners["int8"] = runner(quantize(model, int8, **frames), not has_gpu())
    runners |= {name: runner(other, not has_gpu()) for name, other in others.items()}
    first, *rest = map(recipe_of, runners.values())
    for name, recipe in zip(list(runners)[1:], rest, strict=True):
        if (recipe.task, recipe.classes) != (first.task, first.classes):
            raise TrtDslError(
                f"{name} has the task {recipe.task!r} and {recipe.classes} classes, but the model "
                f"{first.task!r} and {first.classes}. Validate it by itself."
            )
    return runners


def _settings(
    model: Network | Engine,
    others: Sequence[Network | Engine],
    options: Mapping[str, Any],
    fit: str,
) -> dict[str, Any]:
    """A model that takes frames has its settings built in, so the rest get those too."""
    head = model.metadata.get("head")
    is_adjustable = head not in (None, "retinanet")
    settings: dict[str, Any] = {}
    if is_adjustable:
        is_stretched = model.metadata.get("fit") == "stretch"
        settings = _FOR_MAP | {"fit": "stretch" if is_stretched else fit}
    for framed in (each.metadata for each in (*others[::-1], model) if each.metadata.get("frames")):
        if fixed := sorted(options.keys() - {"names", "bits"}):
            raise TrtDslError(
                f"A model that takes frames has its options built in. Leave out {listing(fixed)}."
            )
        keys = (*_SHARED_BY_ALL, *(_SHARED if is_adjustable else ("size", "threshold")))
        settings |= {k: framed.get(k) for k in keys if head != "retinanet"}
        settings |= {"fit": "letterbox"} if settings.get("fit") == "trimmed" else {}
    return settings | dict(options)
