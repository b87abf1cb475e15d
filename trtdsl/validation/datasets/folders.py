"""Finding images, and the files that go with them."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from trtdsl.errors import TrtDslError
from trtdsl.vision.images import image_files

_IMAGES = ("images", "imgs", "img", "jpegimages")


def child(folder: Path, *names: str) -> Path | None:
    """The first of these subfolders that there is, in any case."""
    found = {path.name.lower(): path for path in _listed(folder) if path.is_dir()}
    return next((found[name.lower()] for name in names if name.lower() in found), None)


def split_of(folder: Path, split: str | None) -> Path | None:
    return child(folder, split) if split else child(folder, "val", "valid", "validation")


def images_folder(root: Path, split: str | None) -> Path:
    """ROOT/val/images or ROOT/images/val, of which either part may be missing."""
    outer = split_of(root, split)
    folder = child(outer or root, *_IMAGES) or outer or root
    inner = None if outer else split_of(folder, split)
    if split and not (outer or inner):
        raise TrtDslError(f"{root} has no folder {split!r}. Check --split.")
    return inner or folder


def images_in(folder: Path) -> list[Path]:
    if not (images := image_files(folder)):
        raise TrtDslError(f"There are no images in {folder}. Check the path.")
    return images


def twin(folder: Path, *names: str) -> Path | None:
    """The same folder with one of `names` in place of its last "images", if there is one."""
    for parent in (folder, *folder.parents):
        if parent.name.lower() in _IMAGES:
            root = child(parent.parent, *names)
            return root and root / folder.relative_to(parent)
    return None


def finder(endings: Sequence[str]) -> Callable[[Path, Sequence[str]], Path | None]:
    """A function that finds a folder's file by one of several stems, and an ending in any case."""

    @functools.cache
    def index(folder: Path) -> dict[tuple[str, str], Path]:
        return {(path.stem, path.suffix.lower()): path for path in _listed(folder)}

    def find(folder: Path, stems: Sequence[str]) -> Path | None:
        found = (index(folder).get((stem, ending)) for stem in stems for ending in endings)
        return next(filter(None, found), None)

    return find


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise TrtDslError(f"Can't read {folder}: {error.strerror}. Check the path.") from None
