"""From a path to images and their labels, in whichever layout they are kept."""

import functools
from pathlib import Path

from trtdsl.errors import TrtDslError
from trtdsl.validation.datasets import folders
from trtdsl.validation.datasets.coco import coco_dataset
from trtdsl.validation.datasets.data_yaml import read_yaml
from trtdsl.validation.datasets.dataset import Classes, Dataset, Sample
from trtdsl.validation.datasets.masks import FOLDERS, mask_dataset
from trtdsl.validation.datasets.yolo import yolo_dataset
from trtdsl.vision.recipe import Recipe


def open_dataset(
    path: Path, recipe: Recipe, labels: Path | None, split: str | None, ignore: int | None
) -> Dataset:
    """Every label is checked here, before any engine is built."""
    if ignore is not None and recipe.task != "semantic":
        raise TrtDslError("ignore is a value in a segmenter's masks. Leave it out for this model.")
    classes, ending = Classes(recipe.classes, recipe.names), path.suffix.lower()
    if labels and not (path.is_dir() and (labels.is_dir() or labels.suffix.lower() == ".json")):
        raise TrtDslError("labels is a folder or COCO's JSON, and goes with a folder of images.")
    if (labels and labels.is_file()) or (path.is_file() and ending == ".json"):
        if recipe.task in ("semantic", "classify") or split:
            raise TrtDslError("COCO's JSON is one split for a detector. Give folders, or no split.")
        return coco_dataset(labels or path, labels and path, classes)
    if path.is_file() and ending not in (".yaml", ".yml"):
        raise TrtDslError(f"{path} is no data set. Give a data.yaml, COCO's JSON, or a folder.")
    if recipe.task == "classify":
        if labels or path.is_file():
            raise TrtDslError("A classifier's data is a folder with a folder for each class.")
        return _class_folders(folders.images_folder(path, split), classes)
    return _labelled_by_files(path, recipe, labels, split, ignore)


def _labelled_by_files(
    path: Path, recipe: Recipe, labels: Path | None, split: str | None, ignore: int | None
) -> Dataset:
    kinds: tuple[str, ...] = FOLDERS if recipe.task == "semantic" else ("labels",)
    if path.is_file():
        described = read_yaml(path, split or "val")
        images, names = described.images, described.names
        kinds = (described.masks_dir,) if described.masks_dir and kinds == FOLDERS else kinds
    else:
        root = folders.images_folder(path.absolute(), split)
        images, names = folders.images_in(root), []

    @functools.cache
    def place(folder: Path) -> Path:
        if labels:
            return (folders.split_of(labels, split) or labels) / folder.relative_to(root)
        return folders.twin(folder, *kinds) or folder

    places = {image: place(image.parent) for image in images}
    if recipe.task == "semantic":
        data = mask_dataset(places, recipe.classes, ignore)
    else:
        extra = recipe.kpt_shape[0] * recipe.kpt_shape[1] * (recipe.task == "pose")
        data = yolo_dataset(places, names, path, Classes(recipe.classes, recipe.names), extra)
    if data is None and places[images[0]] != images[0].parent:
        raise TrtDslError(
            f"{places[images[0]]} has no label for any image. Give each label its image's name, "
            f"as in {images[0].stem}.{'png' if recipe.task == 'semantic' else 'txt'}."
        )
    return data or Dataset([Sample(image) for image in images])


def _class_folders(root: Path, classes: Classes) -> Dataset:
    images = folders.images_in(root)
    loose = [image for image in images if image.parent == root]
    if len(loose) == len(images):
        return Dataset([Sample(image) for image in images])
    names = sorted(p.name for p in root.iterdir() if p.is_dir() and not p.name.startswith("."))
    places = {name: place for place, name in enumerate(names)}
    found = {x: places[x.relative_to(root).parts[0]] for x in images if x.parent != root}
    data = Dataset([])
    labels = classes.match(names, root, data.notes, set(found.values()))
    data.names = classes.names_from(names, labels)
    data.samples = [Sample(x, functools.partial(_class, labels[n])) for x, n in found.items()]
    if loose:
        data.notes.append(
            f"Images in no class's folder are left out: {len(loose)}, such as {loose[0].name}."
        )
    return data


def _class(label: int, height: int, width: int) -> int:
    return label
