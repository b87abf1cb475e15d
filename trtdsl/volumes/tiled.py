"""Any model of 2D or 3D maps on a file's own values, in tiles."""

import functools
import numbers
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.conditions import require
from trtdsl.graph.spec import Precision, show
from trtdsl.network import Network, graph_of
from trtdsl.ops.arguments import check_ints, per_axis
from trtdsl.program.bounds import bounds_of
from trtdsl.program.shapes import Range
from trtdsl.runtime.cuda import has_gpu
from trtdsl.vision.channels import channels_first, ports_of
from trtdsl.vision.fitting import threshold_of
from trtdsl.vision.sizes import fitting_size
from trtdsl.vision.tiles import blended, run_tiled
from trtdsl.vision.tiling import Tiling
from trtdsl.volumes.axes import Axes
from trtdsl.volumes.formats import as_float32, read_mask, read_volume, result_ending, split_name
from trtdsl.volumes.result import Result, label_type, overflow_error

_LARGEST_TILE = {2: 2048, 3: 128}
_LIKENESS = 0.25
"""The relative error below which an output is the input over again."""
_GIVE_THE_TASK = "Give --frame task=image for a new image, or --frame task=semantic for a mask."


@dataclass(frozen=True)
class Settings:
    task: str | None = None
    normalize: str | None = None
    """By each channel's own values: "zscore" or "minmax"."""
    mean: Any = None
    std: Any = None
    threshold: float | None = None
    axes: str | None = None
    tile: Any = None
    overlap: float = 0.25


class TiledPredictor:
    """Axes beyond the model's, such as a 2D model's z, are run one item at a time."""

    ignored: int | None = None

    def __init__(
        self,
        model: Network | Engine,
        settings: Settings,
        precision: Precision = "fp16",
        reference: bool = False,
        verify: bool = True,
    ) -> None:
        self._builds = has_gpu() and not reference
        self._model, self._settings = (model := channels_first(model)), settings
        self._precision, self._verify, self._lock = precision, verify, threading.Lock()
        inputs, outputs = ports_of(model)
        x, y = (next(iter(ports.values())).shape for ports in (inputs, outputs))
        self.task = settings.task or model.metadata.get("task", "semantic")
        is_dense = len(inputs) == 1 and len(x) == len(y) and len(x) in (4, 5)
        if not is_dense or self.task not in ("semantic", "image") or "frames" in model.metadata:
            raise TrtDslError(
                "Scientific files need a model from (n, c, h, w) or (n, c, d, h, w) to a mask's "
                "scores or a new image. For any other, convert them to 8-bit images."
            )
        require(
            all(isinstance(n, int) and n > 0 for n in (x[1], y[1])),
            "The model's channels must be fixed in number. Give its input a shape.",
        )
        self._channels, self._dimensions, self.classes = x[1], len(x) - 2, max(y[1], 2)
        noted = dict(enumerate(model.metadata.get("names") or ()))
        self.names: Mapping[int, str] = noted if len(noted) == self.classes else {}
        self._batch = x[0] if isinstance(x[0], int) else 1
        self._may_be_image = settings.task is None and self.task == "semantic" and x[1] == y[1]
        if self._may_be_image and "task" not in model.metadata and x[1] > 1:
            raise TrtDslError(f"The outputs may be channels or classes. {_GIVE_THE_TASK}")
        self._mean, self._std = self._per_channel("mean", 0.0), self._per_channel("std", 1.0)
        self._threshold = settings.threshold
        if self._threshold is None:
            self._threshold = threshold_of(model.metadata, _bounds(model))
        self._check()

    @property
    def preprocessing(self) -> str:
        steps = ["the file's own values"]
        if how := self._settings.normalize:
            steps.append(
                f"then each channel's {'z-score' if how == 'zscore' else 'range as 0 to 1'}"
            )
        if self._mean.any() or (self._std != 1).any():
            mean, std = (",".join(f"{x:g}" for x in each) for each in (self._mean, self._std))
            steps.append(f"then mean={mean} std={std}")
        return ", ".join(steps if len(steps) > 1 else [*steps, "with no mean or std"])

    def cases(self, files: Sequence[Path]) -> dict[Path, list[Path]]:
        return {path: [path] for path in files}

    def result_name(self, case: Path, file: Path) -> str:
        is_mask = self.task == "semantic"
        kind = "mask" if is_mask else "result"
        return f"{split_name(file)[0]}.{kind}{result_ending(file, is_mask)}"

    def read_mask(self, path: Path) -> Array:
        return read_mask(path)

    def read(self, files: Sequence[Path]) -> Result:
        volume = read_volume(files[0])
        axes = self._axes(volume.axes, volume.values.shape)
        x: Array = as_float32(axes.arranged(volume.values))
        if len(x) != self._channels or x.ndim <= self._dimensions:
            raise TrtDslError(
                f"The model takes {self._dimensions}D data with {self._channels} channel"
                f"{'s' * (self._channels > 1)}, but the file is {show(volume.values.shape)}, read "
                f"as {axes.letters}. If its axes are others, name them, as in --frame axes=zyx."
            )
        return Result(x, volume, axes)

    def __call__(self, case: Result) -> Result:
        scale, shift = self._scaling(case.values)
        x = (case.values - shift) / scale
        items = np.ndindex(x.shape[1 : -self._dimensions])
        with self._lock:
            results = [self._answer(x[(slice(None), *item)]) for item in items]
        result = np.stack(results, 1).reshape(-1, *x.shape[1:])
        if self.task == "image" and len(result) == len(x):
            result = result * scale + shift
        return Result(result, case.source, case.axes)

    def _per_channel(self, name: str, default: float) -> Array:
        noted = default if self._settings.normalize else self._model.metadata.get(name, default)
        given = getattr(self._settings, name)
        values = list(per_axis(noted if given is None else given, 1))
        fits = len(values) in (1, self._channels) and all(map(_is_number, values))
        require(fits, f"{name} must be one number, or one for each of {self._channels} channels.")
        return np.array(values, np.float32)

    def _check(self) -> None:
        given = self._settings
        require(self._std.all(), "std must not be 0.")
        require(
            _is_number(self._threshold), f"threshold must be a number, not {given.threshold!r}."
        )
        require(_is_number(given.overlap) and 0 <= given.overlap < 1, "overlap is from 0 to 1.")
        require(isinstance(given.axes or "", str), "axes is a letter for each axis, as in zcyx.")
        if given.normalize is not None:
            check_choice("normalize", given.normalize, ("zscore", "minmax"))
        if given.tile is not None:
            check_ints("tile", per_axis(given.tile, self._dimensions), self._dimensions, 1)

    def _axes(self, stated: str, shape: tuple[int, ...]) -> Axes:
        if self._settings.axes:
            return Axes.given(self._settings.axes, shape)
        if stated.startswith("xy"):  # models are trained on medical files as nibabel gives them
            swap = "xz" if self._dimensions == 3 and "z" in stated else "xy"
            stated = stated.translate(str.maketrans(swap, swap[::-1]))
        return Axes.found(stated, shape, self._channels, self._dimensions)

    def _scaling(self, x: Array) -> tuple[Array, Array]:
        rows, low, width = x.reshape(len(x), -1), np.zeros(len(x)), np.ones(len(x))
        if self._settings.normalize == "zscore":
            low, width = rows.mean(1), rows.std(1)
        elif self._settings.normalize == "minmax":
            low, width = rows.min(1), np.ptp(rows, 1)
        width = np.where(width > 0, width, 1)
        scale, shift = width * self._std, low + width * self._mean
        shape = (-1, *[1] * (x.ndim - 1))
        return scale.astype(np.float32).reshape(shape), shift.astype(np.float32).reshape(shape)

    def _answer(self, x: Array) -> Array:
        precision = self._engine.precision if self._engine else "fp32"
        if precision == "fp16" and max(x.max(), -x.min()) > np.finfo(np.float16).max:
            raise overflow_error(precision)
        y: Array = to_numpy(self._run(x[None]))[0]
        if not np.isfinite(y).all():
            raise overflow_error(precision)
        if self.task == "image":
            return y
        if self._may_be_image and np.abs(y - x).mean() < _LIKENESS * np.abs(x - x.mean()).mean():
            raise TrtDslError(f"The model returns its input, as a denoiser does. {_GIVE_THE_TASK}")
        labels = y.argmax(0, keepdims=True) if len(y) > 1 else y > self._threshold
        return np.asarray(labels, label_type(range(self.classes)))

    def _run(self, x: Array) -> Any:
        model, given = self._model, self._settings
        if isinstance(model, Engine):
            return run_tiled(model, x, given.tile, given.overlap)
        tile = self._fitting(tuple(map(min, x.shape[2:], self._largest)))
        tiling = Tiling.even(x.shape[2:], tile, given.overlap)
        return blended(self._engine or model.evaluate, x, tiling, self._batch)

    @functools.cached_property
    def _engine(self) -> Engine | None:
        if isinstance(self._model, Engine):
            return self._model
        if not self._builds:
            return None
        usual = tuple(min(n, 512) for n in self._largest)
        sizes = map(self._fitting, ((1,) * self._dimensions, usual, self._largest))
        shapes = Range(*((self._batch, self._channels, *size) for size in sizes))
        return self._model.build_engine(shapes, self._precision, verify=self._verify)

    @property
    def _largest(self) -> tuple[int, ...]:
        return per_axis(self._settings.tile or _LARGEST_TILE[self._dimensions], self._dimensions)

    @functools.cached_property
    def _fitting(self) -> Any:
        net = self._model
        assert isinstance(net, Network)
        return functools.cache(lambda size: fitting_size(net, size))


def _bounds(model: Network | Engine) -> Any:
    if isinstance(model, Engine):
        return executor_of(model).program.description.bounds
    return bounds_of(graph_of(model))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and bool(np.isfinite(float(value)))
