"""Accuracy on a data set: the source model and its engines, side by side."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.graph.spec import Precision
from trtdsl.int8 import quantize
from trtdsl.network import Network
from trtdsl.runtime.cuda import has_gpu
from trtdsl.validation.contest import Contest
from trtdsl.validation.datasets.cases import case_files
from trtdsl.validation.photos import Photos, settings_for
from trtdsl.validation.report import Scores, Validation
from trtdsl.validation.rows import Row, rows_for
from trtdsl.validation.scoring import Scoring
from trtdsl.validation.volumes import Volumes
from trtdsl.volumes.choice import asks_for_volumes, takes_volumes
from trtdsl.volumes.nnunet.folder import is_results_folder

__all__ = ["Validation", "validate"]


def validate(
    model: Network | Engine | PathLike,
    data: PathLike,
    *,
    labels: PathLike | None = None,
    split: str | None = None,
    ignore: int | None = None,
    precisions: Precision | Sequence[Precision] = "fp16",
    int8: PathLike | None = None,
    others: Mapping[str, Network | Engine] | None = None,
    source: bool = True,
    max_drop: float | None = None,
    **options: Any,
) -> Validation:
    """The accuracy and speed of a model, of its engine in each precision, and of `others`.

    `model` may be a results folder of nnU-Net, and `data` is a data.yaml, COCO's JSON or a folder.
    With no labels, the rest are held to the first's results. That is the `source`, on the CPU, or
    else the first precision. `int8` is a folder to calibrate on, and `options` are a predictor's.
    """
    given, others = Path(model) if isinstance(model, str | os.PathLike) else model, others or {}
    is_folder = isinstance(given, Path) and is_results_folder(given)
    nets = [*others.values()] if is_folder else [given, *others.values()]
    if not all(isinstance(each, Network | Engine) for each in nets):
        raise TrtDslError("Give a Network or an Engine, as from trtdsl.models.load.")
    if max_drop is not None and not (isinstance(max_drop, numbers.Real) and 0 <= max_drop < 1):
        raise TrtDslError(f"max_drop is from 0 to 1, with 0.01 for one point, not {max_drop!r}.")
    precisions = [precisions] if isinstance(precisions, str) else precisions
    options = {name: value for name, value in options.items() if value is not None}
    where = Path(data), Path(labels) if labels else None, split, ignore
    for path in filter(None, where[:2]):
        if not path.exists():
            raise TrtDslError(f"There is no {path}. Check the path.")
    contest: Contest
    files = case_files(Path(data), split)[1]
    if isinstance(given, Path) or takes_volumes(given, files) or asks_for_volumes(files, options):
        if int8:
            raise TrtDslError(
                "INT8 is calibrated on photos here. Quantise the network on your own arrays, save "
                "it, and add it with --also."
            )
        rows = rows_for(given, precisions, others, source, None)
        contest = Volumes(rows, options, *where)
    else:
        fit = "letterbox" if Path(labels or data).suffix.lower() == ".json" else "val"
        settings = settings_for(given, list(others.values()), options, fit)
        frames = {} if given.metadata.get("frames") else settings
        quantized = (lambda net: quantize(net, int8, **frames)) if int8 else None
        rows = rows_for(given, precisions, others, source, quantized)
        contest = Photos(rows, settings, *where)
    report = _report(contest, rows, Path(data), max_drop)
    if not has_gpu():
        simulated = " INT8 is simulated." * bool(int8)
        report.notes.append(
            f"There is no GPU, so no engine ran, in {' or '.join(precisions) or 'any precision'}. "
            f"These figures come from the PyTorch reference on the CPU.{simulated}"
        )
    return report


def _report(
    contest: Contest, rows: Mapping[str, Row], data: Path, max_drop: float | None
) -> Validation:
    is_labelled, first, unit = contest.data.is_labelled, next(iter(rows)), contest.unit
    if not is_labelled and len(rows) == 1:
        lack = "no other model" if has_gpu() else "no GPU for an engine"
        raise TrtDslError(
            f"No labels were found for {data}, and there is {lack}, so nothing can be measured. "
            "Give --labels, or something to compare: --also MODEL, or --int8 FOLDER."
        )
    scoring = Scoring(contest)
    scoring.run(overlap=not any(row.reference for row in rows.values()))
    if not scoring.count:
        raise TrtDslError(f"None of the {unit}s can be read. {scoring.broken[0]}")
    figures = {name: metric.figures() for name, metric in scoring.metrics.items()}
    if not (counts := figures[first].counts):
        who = "The labels have" if is_labelled else "There are no labels, and the model finds"
        raise TrtDslError(f"{who} nothing in {data}, so nothing can be measured. Give other data.")
    scores = {}
    for name, (overall, by_class, _) in figures.items():
        device = "PyTorch reference, CPU" if rows[name].reference else "TensorRT"
        scores[name] = Scores(overall, by_class, scoring.milliseconds(name), device)
    notes = [*contest.data.notes, *contest.notes(scoring.incomplete)]
    if broken := scoring.broken:
        notes.append(f"Unreadable {unit}s are left out: {len(broken)}. {broken[0]}")
    notes += [
        f"{name} has other preprocessing: {own}."
        for name, own in contest.preprocessing.items()
        if own != contest.preprocessing[first]
    ]
    against = "their labels" if is_labelled else f"the {first}'s results, as there are no labels"
    setting = [
        f"{scoring.count:,} {unit}s of {data}, against {against}.",
        f"Preprocessing: {contest.preprocessing[first]}.",
        *contest.setting(),
    ]
    return Validation(
        "\n".join(setting), scores, contest.names, counts, scoring.worst, notes, max_drop
    )
