"""The part of `trtdsl predict` for scientific data, whose values are taken as they are."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from trtdsl.cli.options import parse_options
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, is_engine, open_network
from trtdsl.cli.volume_files import check_target, volume_files, write_volume
from trtdsl.engine import Engine, load_engine
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.graph.spec import Precision
from trtdsl.names import class_names
from trtdsl.network import Network
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision.channels import ports_of
from trtdsl.volumes.formats import is_scientific, result_ending, split_name
from trtdsl.volumes.nnunet.cases import Case, cases_of, is_first_channel
from trtdsl.volumes.nnunet.folder import is_results_folder
from trtdsl.volumes.nnunet.predictor import NnUNetPredictor, plans_of
from trtdsl.volumes.result import Result
from trtdsl.volumes.tiled import Settings, TiledPredictor

_OWN_OPTIONS = {"normalize", "axes", "tile", "overlap", "mirror", "step"}
"""Those of --frame that no photo has."""
_WORKERS = 4
"""Cases are read and written on so many threads, which take turns on the GPU."""


@dataclass(frozen=True)
class _Work:
    cases: list[tuple[Sequence[Path], Path]]
    """The files of each, and the one to write."""
    predict: Callable[[Sequence[Path]], Result]
    names: Mapping[int, str]
    preprocessing: str


@dataclass(frozen=True, kw_only=True)
class VolumeJob:
    """The arguments of `predict`."""

    model: str
    images: list[Path]
    output: Path
    precision: Precision
    frames: list[str] | None
    names: Path | None
    classes: str | None
    save: list[str] | None
    verify: bool
    weights: Path | None
    example: Path | None
    entry: str | None
    strict: bool
    options: list[str] | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "VolumeJob":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def applies(self) -> bool:
        """Whether the arguments tell that this is no job for the Predictor of photos."""
        if is_results_folder(Path(self.model)) or self._settings.keys() & {"raw", *_OWN_OPTIONS}:
            return True
        return bool(self._files) and all(map(is_scientific, self._files))

    def suits(self, model: Network | Engine) -> bool:
        """Whether the model tells so."""
        if "nnunet" in model.metadata and any(map(is_first_channel, self._files)):
            return True
        shapes = [x.shape for x in ports_of(model)[0].values()]
        is_dense = model.metadata.get("task", "semantic") in ("semantic", "image")
        if len(shapes) != 1 or model.metadata.get("frames") or not is_dense:
            return False
        return len(shapes[0]) == 5 or (len(shapes[0]) == 4 and shapes[0][1] not in (1, 3))

    def run(self, model: Network | Engine | None = None, inputs: Inputs | None = None) -> None:
        if self.classes is not None or self.save:
            raise TrtDslError("--classes and --save are for detectors on photos. Leave them out.")
        if not self._files:
            raise TrtDslError(
                f"There are no images or volumes in {self.images[0]}. Check the path."
            )
        given = self.weights, self.example, self.names, *self._files
        inputs = inputs or Inputs(file_of(self.model), *given)
        with inputs.reading():
            opened = model or self._open()
            is_planned = isinstance(opened, Path) or "nnunet" in opened.metadata
            work = self._planned(opened) if is_planned else self._tiled(opened)  # type: ignore[arg-type]
        if not has_gpu():
            warn("There is no GPU, so these results come from the PyTorch reference on the CPU.")
        print(f"Preprocessing: {work.preprocessing}")
        self._carry_out(work, inputs)

    @functools.cached_property
    def _files(self) -> dict[Path, Path]:
        return volume_files(self.images, self.output)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return parse_options(self.frames, Settings, NnUNetPredictor, _raw)

    def _open(self) -> Path | Network | Engine:
        is_folder = is_results_folder(Path(self.model))
        if not is_folder and not is_engine(self.model):
            return open_network(
                self.model, self.weights, self.entry, self.strict, self.options, self.example
            )
        if self.weights or self.entry or self.example or (self.options and not is_folder):
            flags = "--weights, --example or --entry" if is_folder else "options of a model"
            raise TrtDslError(f"{self.model} takes no {flags}. Leave them out.")
        if is_folder:
            return Path(self.model)
        find_gpu()
        return load_engine(self.model)

    def _planned(self, model: Path | Network | Engine) -> _Work:
        settings = self._taken(["mirror", "step", "folds", "checkpoint"])
        if isinstance(model, Path):
            settings = parse_options(self.options, NnUNetPredictor) | settings
            if taken := sorted(settings.keys() & {"model", "precision", "verify", "strict"}):
                raise TrtDslError(f"--set has no {listing(taken)}. Give the flag of that name.")
            settings["strict"] = self.strict
        predictor = NnUNetPredictor(model, precision=self.precision, verify=self.verify, **settings)
        plans = plans_of(predictor)

        def predict(files: Sequence[Path]) -> Result:
            case = Case.read(files, plans)
            return case.result(predictor(case.values, case.spacing))

        cases = [
            (files, self._files[files[0]] / f"{stem.name}{result_ending(files[0])}")
            for stem, files in cases_of(list(self._files), plans).items()
        ]
        names = self._names(max(plans.labels) + 1) or plans.names
        return _Work([*cases], predict, names, predictor.preprocessing)

    def _tiled(self, model: Network | Engine) -> _Work:
        settings = Settings(**self._taken([field.name for field in fields(Settings)]))
        predictor = TiledPredictor(model, settings, self.precision, self.verify)
        is_mask = predictor.task == "semantic"
        kind = "mask" if is_mask else "result"
        cases = [
            ([path], folder / f"{split_name(path)[0]}.{kind}{result_ending(path, is_mask)}")
            for path, folder in self._files.items()
        ]
        noted = dict(enumerate(model.metadata.get("names") or ()))
        names = self._names(predictor.classes) or (noted if len(noted) == predictor.classes else {})
        return _Work([*cases], lambda files: predictor(files[0]), names, predictor.preprocessing)

    def _taken(self, known: Sequence[str]) -> dict[str, Any]:
        settings = {k: v for k, v in self._settings.items() if k != "names"}
        if not settings.pop("raw", True):
            raise TrtDslError("raw can only be true. For photos, leave it out.")
        if unknown := [name for name in settings if name not in known]:
            raise TrtDslError(f"Here --frame has no {listing(unknown)}, only {listing(known, 20)}.")
        return settings

    def _names(self, count: int) -> dict[int, str]:
        names = class_names(self.names or self._settings.get("names") or ())
        names = ["background", *names] if (len(names), count) == (1, 2) else names
        if names and len(names) != count:
            raise TrtDslError(
                f"There are {len(names)} class names ({listing(names)}) for {count} classes. Give "
                "a name for each of the model's, the background too."
            )
        return dict(enumerate(names))

    def _carry_out(self, work: _Work, inputs: Inputs) -> None:
        firsts: dict[str, Path] = {}
        for files, target in work.cases:
            if (other := firsts.setdefault(str(target).lower(), files[0])) != files[0]:
                raise TrtDslError(f"{other} and {files[0]} would both give {target}. Rename one.")

        def run(case: tuple[Sequence[Path], Path]) -> str | TrtDslError:
            files, target = case
            try:
                check_target(target, inputs)
                return write_volume(work.predict(files), files, target, work.names)
            except TrtDslError as error:
                return error

        failures, total = 0, len(work.cases)
        for index, outcome in enumerate(overlapped(run, work.cases, _WORKERS if has_gpu() else 1)):
            failures += (failed := isinstance(outcome, TrtDslError))
            line = f"[{index + 1}/{total}] {work.cases[index][0][0]}: {'error: ' * failed}{outcome}"
            file = sys.stderr if failed else sys.stdout
            encoding = file.encoding or "utf-8"
            print(line.encode(encoding, "replace").decode(encoding), file=file)
        if failures:
            raise TrtDslError(f"{failures} of {total} failed. The others are in {self.output}.")


def _raw(raw: bool) -> None:
    """Declares the switch that has photos, too, read with their own values."""
