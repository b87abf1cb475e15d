"""A results folder: the plans, dataset.json, and a checkpoint for each fold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtdsl import models
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.files import read_json
from trtdsl.models.unets import nnunet_plans
from trtdsl.network import Network
from trtdsl.weights import load_weights


def is_results_folder(path: Path) -> bool:
    return path.is_dir() and (_is_fold(path) or bool(_configurations(path)))


def open_folds(
    folder: Path, folds: Any, checkpoint: str, **options: Any
) -> tuple[list[Network], dict[str, Any]]:
    """The networks, and the plans. The folder may be a fold's, or a data set's with one model."""
    if _is_fold(folder):
        own, folder = folder.absolute().name.removeprefix("fold_"), folder.absolute().parent
        folds = own if folds is None else folds
    if not (found := _configurations(folder)):
        raise TrtDslError(
            f"{folder} has no plans.json and fold_0. Give a folder of nnUNet_results."
        )
    if len(found) > 1:
        raise TrtDslError(f"{folder} holds {listing([x.name for x in found])}. Give one of them.")
    plans, dataset = (read_json(found[0] / name) for name in ("plans.json", "dataset.json"))
    nets, noted = [], dict[str, Any]()
    for path in _checkpoints(found[0], folds, str(checkpoint)):
        w = load_weights(path)
        if not (own_plans := nnunet_plans.for_prediction(w, plans, dataset)):
            raise TrtDslError(
                f"{path} names no configuration of {found[0] / 'plans.json'}. Give the files as "
                "nnU-Net v2 wrote them."
            )
        noted = noted or own_plans
        nets.append(models.unet(w, **options))
    return nets, noted


def _is_fold(path: Path) -> bool:
    whole = path.absolute()
    return whole.name.startswith("fold_") and (whole.parent / "plans.json").is_file()


def _configurations(folder: Path) -> list[Path]:
    def holds_a_model(path: Path) -> bool:
        return (path / "plans.json").is_file() and any(path.glob("fold_*"))

    return [folder] if holds_a_model(folder) else sorted(filter(holds_a_model, folder.glob("*")))


def _checkpoints(folder: Path, folds: Any, name: str) -> list[Path]:
    """By default those of the numbered folds, or else that of fold_all."""
    there = sorted(path for path in folder.glob("fold_*") if path.is_dir())
    ready = [fold for fold in there if (fold / name).is_file()]
    if folds is None:
        chosen = [fold for fold in ready if fold.name[5:].isdecimal()] or ready or there
        if ready and (unfinished := [fold.name for fold in there if fold not in ready]):
            warn(f"{listing(unfinished)} has no {name}, so is left out.")
    else:
        is_list = isinstance(folds, Sequence) and not isinstance(folds, str)
        words = map(str, folds) if is_list else str(folds).replace(",", " ").split()
        chosen = [folder / f"fold_{word}" for word in dict.fromkeys(words)]
    if not chosen or not set(chosen) <= set(there):
        raise TrtDslError(f"folds can't be {folds!r}. There is {listing([x.name for x in there])}.")
    for fold in chosen:
        if fold not in ready:
            others = listing(sorted(path.name for path in fold.glob("*.pth"))) or "no other"
            raise TrtDslError(
                f"{fold} has no {name}, but {others}. Give checkpoint, as in --set "
                "checkpoint=checkpoint_best.pth."
            )
    return [fold / name for fold in chosen]
