"""Whether files are to be read with their own values, and the predictor that then takes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from trtdsl.arrays import Array
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, listing
from trtdsl.names import class_names
from trtdsl.network import Network
from trtdsl.vision.channels import ports_of
from trtdsl.volumes.formats import is_scientific
from trtdsl.volumes.nnunet.cases import is_first_channel
from trtdsl.volumes.nnunet.predictor import NnUNetPredictor, PlannedFiles
from trtdsl.volumes.result import Result
from trtdsl.volumes.tiled import Settings, TiledPredictor

Model: TypeAlias = Path | Network | Engine
"""A path is a results folder of nnU-Net."""

_OWN_OPTIONS = {"raw", "normalize", "axes", "tile", "overlap", "mirror", "step"}
_PLANNED = ("mirror", "step", "folds", "checkpoint")


class FilePredictor(Protocol):
    task: str
    classes: int
    names: Mapping[int, str]
    ignored: int | None
    """The label that stands for no class in the model's training."""

    @property
    def preprocessing(self) -> str: ...

    def cases(self, files: Sequence[Path]) -> dict[Path, list[Path]]:
        """The files of each case, by a path that has its name."""

    def result_name(self, case: Path, file: Path) -> str: ...

    def read(self, files: Sequence[Path]) -> Any:
        """A case, whose `values` have the channels first, with its `source` and its `axes`."""

    def read_mask(self, path: Path) -> Array: ...

    def __call__(self, case: Any) -> Result: ...


def asks_for_volumes(files: Collection[Path], options: Collection[str]) -> bool:
    """Whether these tell, whatever the model, that this is no job for the Predictor of photos."""
    return bool(_OWN_OPTIONS & {*options}) or (bool(files) and all(map(is_scientific, files)))


def takes_volumes(model: Model, files: Collection[Path]) -> bool:
    if isinstance(model, Path):
        return True
    if "nnunet" in model.metadata and any(map(is_first_channel, files)):
        return True
    shapes = [x.shape for x in ports_of(model)[0].values()]
    is_dense = model.metadata.get("task", "semantic") in ("semantic", "image")
    if len(shapes) != 1 or model.metadata.get("frames") or not is_dense:
        return False
    return len(shapes[0]) == 5 or (len(shapes[0]) == 4 and shapes[0][1] not in (1, 3))


def predictor_for(model: Model, options: Mapping[str, Any], **building: Any) -> FilePredictor:
    """`building` has precision, reference and verify. A results folder takes a UNet's options."""
    given = {name: value for name, value in options.items() if name not in ("names", "raw")}
    if not options.get("raw", True):
        raise TrtDslError("raw can only be true. For photos, leave it out.")
    predictor: FilePredictor
    if isinstance(model, Path) or "nnunet" in model.metadata:
        if taken := sorted(given.keys() & {"model", "precision", "reference", "verify"}):
            raise TrtDslError(f"{listing(taken)} is no option of the model. Leave it out.")
        _check(() if isinstance(model, Path) else given, _PLANNED)
        predictor = PlannedFiles(NnUNetPredictor(model, **given, **building))
    else:
        _check(given, [field.name for field in fields(Settings)])
        predictor = TiledPredictor(model, Settings(**given), **building)
    if names := class_names(options.get("names") or ()):
        predictor.names = _named(names, predictor.classes)
    return predictor


def _check(given: Collection[str], known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise TrtDslError(f"Here there is no option {listing(unknown)}, only {listing(known, 20)}.")


def _named(names: Sequence[str], count: int) -> dict[int, str]:
    names = ["background", *names] if (len(names), count) == (1, 2) else names
    if len(names) != count:
        raise TrtDslError(
            f"There are {len(names)} class names ({listing(names)}) for {count} classes. Give "
            "a name for each of the model's, the background too."
        )
    return dict(enumerate(names))
