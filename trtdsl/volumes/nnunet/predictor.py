"""NnUNetPredictor: from a case to its labels, step for step as nnU-Net gets there."""

from __future__ import annotations

import math
import numbers
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike, write_file
from trtdsl.graph.conditions import require
from trtdsl.graph.spec import Precision, show
from trtdsl.network import Network
from trtdsl.optional import is_installed, pip_install, torch
from trtdsl.runtime.cuda import has_gpu
from trtdsl.volumes.formats import as_float32, read_mask, result_ending
from trtdsl.volumes.nnunet.cases import Case, cases_of
from trtdsl.volumes.nnunet.folder import open_folds
from trtdsl.volumes.nnunet.plans import Plans
from trtdsl.volumes.nnunet.window import SlidingWindow
from trtdsl.volumes.result import Result, label_type, overflow_error
from trtdsl.volumes.volume import check_size


class NnUNetPredictor:
    """Segments as nnU-Net's plans say. With `reference` or no GPU, it runs on the CPU in PyTorch.

    `model` is a results folder, or a Network or an Engine that came from one of its checkpoints.
    `step` is the distance between tiles, as a share of the patch. `options` go to `models.unet`.
    """

    def __init__(
        self,
        model: PathLike | Network | Engine,
        *,
        folds: int | str | Sequence[int | str] | None = None,
        checkpoint: str = "checkpoint_final.pth",
        mirror: bool = True,
        step: float = 0.5,
        precision: Precision = "fp16",
        reference: bool = False,
        verify: bool = True,
        **options: Any,
    ) -> None:
        if not is_installed("scipy"):
            raise TrtDslError(f"nnU-Net's plans need SciPy: {pip_install('scipy')}")
        require(isinstance(step, numbers.Real) and 0.05 <= step <= 1, "step is from 0.05 to 1.")
        nets: Sequence[Network | Engine]
        if isinstance(model, str | os.PathLike):
            nets, noted = open_folds(Path(model), folds, checkpoint, **options)
        elif not (noted := getattr(model, "metadata", {}).get("nnunet", {})):
            raise TrtDslError("This model has no plans of nnU-Net. Give the results folder.")
        elif folds is not None or options:
            raise TrtDslError("Only a results folder takes folds and a model's options.")
        else:
            nets = [model]
        self._plans, self._folds = Plans.of(noted), len(nets)
        self._mirror_axes = self._plans.mirror_axes if mirror else ()
        on_gpu = has_gpu() and not reference
        built = precision if on_gpu else None
        self._window = SlidingWindow(nets, self._plans, self._mirror_axes, step, built, verify)
        self._lock = threading.Lock()
        self._device = torch.device("cpu")
        if on_gpu and torch.cuda.is_available():
            self._device = torch.device("cuda", model.device if isinstance(model, Engine) else 0)
        elif on_gpu:
            warn("This PyTorch has no CUDA, so resampling and blending run on the CPU.")

    @property
    def preprocessing(self) -> str:
        """The steps, in words."""
        plans = self._plans
        schemes = ", ".join(x.scheme + " in the body" * x.is_masked for x in plans.normalizations)
        spacing = "x".join(f"{size:.4g}" for size in plans.spacing)
        steps = [
            f"nnU-Net's {plans.name}: cropped, normalised ({schemes})",
            *[f"resampled to a spacing of {spacing}"] * (not plans.resample_data.is_off),
            f"patches of {'x'.join(map(str, plans.patch))}",
            f"mirrored on {len(self._mirror_axes)} axes" if self._mirror_axes else "not mirrored",
            f"{self._folds} fold{'s' * (self._folds > 1)}",
        ]
        return ", ".join(steps)

    def predict_file(self, files: PathLike | Sequence[PathLike], output: PathLike) -> None:
        """Write the mask of one case, from a file for each channel, with the case's geometry."""
        paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
        require(paths, "Give the case's files.")
        if not str(output).lower().endswith(ending := result_ending(paths[0])):
            raise TrtDslError(f"The mask has its input's format. End {output} in {ending}.")
        if Path(output).resolve() in map(Path.resolve, paths):
            raise TrtDslError(f"{output} is also an input. Write to another path.")
        case = Case.read(paths, self._plans)
        write_file(output, case.result(self(case.values, case.spacing)).encode())

    def __call__(self, values: Any, spacing: Sequence[float]) -> Array:
        """The labels (z, y, x) of `values` (c, z, y, x), whose `spacing` is from z to x.

        That is the order of SimpleITK's arrays. A 2D image is (c, 1, y, x), spaced (999, 1, 1).
        """
        plans, values = self._plans, to_numpy(values)
        _check(values, spacing, len(plans.normalizations))
        labels = np.zeros(values.shape[1:], label_type(plans.labels))
        box = _nonzero_box(values)
        x = as_float32(values[(slice(None), *box)])
        body = _body(x) if any(each.is_masked for each in plans.normalizations) else None
        own = [float(spacing[axis]) for axis in plans.transpose]
        target = [*own[: 3 - len(plans.spacing)], *plans.spacing]
        size = [x.shape[1 + axis] for axis in plans.transpose]
        new = [max(round(a / b * n), 1) for a, b, n in zip(own, target, size, strict=True)]
        new = size if plans.resample_data.is_off else new
        check_size(f"From a spacing of {list(map(float, spacing))}, the resampled case", new)
        there = plans.resample_data.between(size, new, own, target)
        back = plans.resample_logits.between(new, size, target, own)
        try:
            with self._lock:
                logits = self._window(self._prepared(x, body, there))
                labels[box] = self._labels(logits, back, size)
        except torch.cuda.OutOfMemoryError:
            raise TrtDslError(
                f"The GPU has too little memory for {show(tuple(new))} voxels. Crop the case."
            ) from None
        return labels

    def _prepared(self, x: Array, body: Array | None, resample: Callable[..., Any]) -> torch.Tensor:
        mask = None if body is None else torch.tensor(body, device=self._device)
        channels = (
            normalize(torch.tensor(channel, device=self._device), mask)
            for normalize, channel in zip(self._plans.normalizations, x, strict=True)
        )
        return torch.stack([resample(each.permute(self._plans.transpose)) for each in channels])

    def _labels(
        self, logits: torch.Tensor, resample: Callable[..., Any], size: Sequence[int]
    ) -> Array:
        """One class at a time, as all of them at the case's own size may not fit in memory."""
        plans = self._plans
        dtype = torch.uint8 if max(plans.labels) < 256 else torch.int32
        labels = torch.zeros(size, dtype=dtype, device=self._device)
        best = torch.tensor(0.0 if plans.has_regions else -math.inf, device=self._device)
        for label, channel in zip(plans.labels, logits, strict=True):
            if not (channel := channel.to(self._device)).isfinite().all():
                raise overflow_error(self._window.precision)
            scores = resample(channel)
            labels.masked_fill_(scores > best, label)
            best = best if plans.has_regions else torch.maximum(best, scores)
        return to_numpy(labels.permute(np.argsort(plans.transpose).tolist()).contiguous())


class PlannedFiles:
    """An NnUNetPredictor as a FilePredictor."""

    task = "semantic"

    def __init__(self, predictor: NnUNetPredictor) -> None:
        self._predictor, self._plans = predictor, predictor._plans
        self.names, self.ignored = self._plans.names, self._plans.ignored
        self.classes, self.preprocessing = max(self._plans.labels) + 1, predictor.preprocessing

    def cases(self, files: Sequence[Path]) -> dict[Path, list[Path]]:
        return cases_of(files, self._plans)

    def result_name(self, case: Path, file: Path) -> str:
        return f"{case.name}{result_ending(file)}"

    def read(self, files: Sequence[Path]) -> Case:
        return Case.read(files, self._plans)

    def read_mask(self, path: Path) -> Array:
        return read_mask(path, self._plans.reorients)

    def __call__(self, case: Case) -> Result:
        return case.result(self._predictor(case.values, case.spacing))


def _check(values: Array, spacing: Any, channels: int) -> None:
    is_real = values.dtype.kind in "biuf"
    if values.ndim != 4 or len(values) != channels or not values.size or not is_real:
        raise TrtDslError(
            f"Give numbers as ({channels}, z, y, x), not {values.dtype} {show(values.shape)}."
        )
    sizes = list(spacing) if np.iterable(spacing) else []
    if len(sizes) != 3 or not all(
        isinstance(n, numbers.Real) and 0 < float(n) < 1e30 for n in sizes
    ):
        raise TrtDslError(f"The spacing must be three numbers above 0, not {spacing!r}.")


def _nonzero_box(values: Array) -> tuple[slice, ...]:
    """All of the volume, if there is nothing in it."""
    filled = (values != 0).any(0)
    rows = filled.any(2)
    places = map(np.flatnonzero, (rows.any(1), rows.any(0), filled.any((0, 1))))
    return tuple(slice(at[0], at[-1] + 1) if len(at) else slice(None) for at in places)


def _body(x: Array) -> Array:
    from scipy import ndimage

    return np.asarray(ndimage.binary_fill_holes((x != 0).any(0)))
