"""Scientific files and their masks: as in nnU-Net's data sets, or in images/ and masks/."""

from pathlib import Path

from trtdsl.errors import TrtDslError
from trtdsl.validation.datasets import folders
from trtdsl.validation.datasets.dataset import Dataset, Sample
from trtdsl.validation.datasets.masks import FOLDERS, with_masks
from trtdsl.vision.images import files_in
from trtdsl.volumes.choice import FilePredictor
from trtdsl.volumes.formats import split_name


def case_files(data: Path, split: str | None) -> tuple[Path, list[Path]]:
    """The images' folder, and its files. nnU-Net's test cases come first if they have labels."""
    if not data.is_dir():
        return data, []
    part = split or ("Ts" if folders.child(data, "labelsTs") else "Tr")
    root = folders.child(data.absolute(), f"images{part}")
    root = root or folders.images_folder(data.absolute(), split)
    return root, _usable(root)


def case_dataset(
    data: Path, predictor: FilePredictor, labels: Path | None, split: str | None, ignore: int | None
) -> Dataset:
    root, files = case_files(data, split)
    if not files or (labels and not labels.is_dir()):
        raise TrtDslError(
            f"This model takes folders of scientific files, and {labels if files else data} is "
            "none. Give one with imagesTr and labelsTr, or images and masks."
        )
    place = (folders.split_of(labels, split) or labels) if labels else _twin(root)
    masks = {str(_key(x, place)): x for x in _usable(place)} if place else {}
    samples = {}
    for case, channels in predictor.cases(files).items():
        names = (f"{_key(case, root)}{mark}" for mark in ("", "_mask", ".mask"))
        mask = next(filter(None, map(masks.get, names)), None)
        samples[Sample(channels[0], channels=tuple(channels))] = mask
    ignore = predictor.ignored if ignore is None else ignore
    if not (found := with_masks(samples, predictor.read_mask, predictor.classes, ignore)):
        if place:
            raise TrtDslError(f"{place} has no mask for any case. Give each its case's name.")
        return Dataset(list(samples))
    if root.name.lower() == "imagestr":
        found.notes.append("These are training cases, so the figures flatter the model.")
    return found


def _usable(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if split_name(path)[1]]


def _key(path: Path, root: Path) -> Path:
    return path.parent.relative_to(root) / split_name(path)[0]


def _twin(root: Path) -> Path | None:
    own = root.name.lower().replace("images", "labels", 1)
    beside = folders.child(root.parent, own) if own != root.name.lower() else None
    return folders.twin(root, *FOLDERS) or beside
