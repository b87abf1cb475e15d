"""The part of `trtdsl predict` for scientific data, whose values are taken as they are."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, is_engine, open_network
from trtdsl.engine import Engine, load_engine
from trtdsl.errors import TrtDslError
from trtdsl.files import replacing
from trtdsl.graph.spec import Precision
from trtdsl.network import Network
from trtdsl.runtime.cuda import has_gpu
from trtdsl.vision import run_tiled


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
        return all(path.suffix.lower() == ".npy" for path in self.images)

    def suits(self, model: Network | Engine) -> bool:
        """Whether the model is one for volumes, whatever the files."""
        return [len(x.shape) for x in model.inputs.values()] == [5]

    def run(self, model: Network | Engine | None = None, inputs: Inputs | None = None) -> None:
        if not self.applies:
            raise TrtDslError("This model takes volumes. Give them as .npy files.")
        if self.frames or self.names or self.classes or self.save:
            raise TrtDslError("--frame, --names, --classes and --save are for photos.")
        inputs = inputs or Inputs(file_of(self.model), self.weights, self.example, *self.images)
        for path in self.images:
            inputs.check(target := self.output / f"{path.stem}.mask.npy")
            logits = self._logits(np.load(path).astype(np.float32)[None])[0]
            with replacing(target) as draft, draft.open("wb") as file:
                np.save(file, logits.argmax(0) if len(logits) > 1 else logits[0] > 0)
            print(f"{path} -> {target}")

    def _logits(self, x: np.typing.NDArray[np.float32]) -> np.typing.NDArray[np.float32]:
        if is_engine(self.model):
            return run_tiled(load_engine(self.model), x)
        net = open_network(
            self.model, self.weights, self.entry, self.strict, self.options, self.example
        )
        if has_gpu():
            return run_tiled(net.build_engine(precision=self.precision, verify=self.verify), x)
        return run_tiled(net.evaluate, x, x.shape[2:])
