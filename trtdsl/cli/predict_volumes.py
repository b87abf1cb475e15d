"""The part of `trtdsl predict` for scientific data, whose values are taken as they are."""

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from trtdsl.cli.options import parse_options
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, is_engine, open_network
from trtdsl.cli.volume_files import check_target, volume_files, write_volume
from trtdsl.engine import Engine, load_engine
from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.spec import Precision
from trtdsl.network import Network
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.overlap import overlapped
from trtdsl.volumes import NnUNetPredictor
from trtdsl.volumes.choice import FilePredictor, asks_for_volumes, predictor_for, takes_volumes
from trtdsl.volumes.nnunet.folder import is_results_folder
from trtdsl.volumes.tiled import Settings

_WORKERS = 4
"""Cases are read and written on so many threads, which take turns on the GPU."""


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
        return is_results_folder(Path(self.model)) or asks_for_volumes(self._files, self._settings)

    def suits(self, model: Network | Engine) -> bool:
        """Whether the model tells so."""
        return takes_volumes(model, self._files)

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
            options = self._settings | ({"names": self.names} if self.names else {})
            if isinstance(opened, Path):
                options = folder_options(self.options, self.strict) | options
            predictor = predictor_for(opened, options, precision=self.precision, verify=self.verify)
        if not has_gpu():
            warn("There is no GPU, so these results come from the PyTorch reference on the CPU.")
        print(f"Preprocessing: {predictor.preprocessing}")
        self._carry_out(predictor, inputs)

    @functools.cached_property
    def _files(self) -> dict[Path, Path]:
        return volume_files(self.images, self.output)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return volume_options(self.frames)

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

    def _carry_out(self, predictor: FilePredictor, inputs: Inputs) -> None:
        cases = [
            (files, self._files[files[0]] / predictor.result_name(case, files[0]))
            for case, files in predictor.cases(list(self._files)).items()
        ]
        firsts: dict[str, Path] = {}
        for files, target in cases:
            if (other := firsts.setdefault(str(target).lower(), files[0])) != files[0]:
                raise TrtDslError(f"{other} and {files[0]} would both give {target}. Rename one.")

        def run(case: tuple[Sequence[Path], Path]) -> str | TrtDslError:
            files, target = case
            try:
                check_target(target, inputs)
                result = predictor(predictor.read(files))
                return write_volume(result, files, target, predictor.names)
            except TrtDslError as error:
                return error

        failures, total = 0, len(cases)
        for index, outcome in enumerate(overlapped(run, cases, _WORKERS if has_gpu() else 1)):
            failures += (failed := isinstance(outcome, TrtDslError))
            line = f"[{index + 1}/{total}] {cases[index][0][0]}: {'error: ' * failed}{outcome}"
            file = sys.stderr if failed else sys.stdout
            encoding = file.encoding or "utf-8"
            print(line.encode(encoding, "replace").decode(encoding), file=file)
        if failures:
            raise TrtDslError(f"{failures} of {total} failed. The others are in {self.output}.")


def volume_options(frames: list[str] | None) -> dict[str, Any]:
    return parse_options(frames, Settings, NnUNetPredictor, _raw)


def folder_options(options: list[str] | None, strict: bool) -> dict[str, Any]:
    """What --set and --strict mean for a results folder."""
    return {"strict": strict} | parse_options(options, NnUNetPredictor)


def _raw(raw: bool) -> None:
    """Declares the switch that has photos, too, read with their own values."""
