"""nnU-Net's resampling. A spline is a matrix for each axis, so it runs wherever the data is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.optional import F, torch

FUNCTIONS = ("resample_data_or_seg_to_shape", "resample_torch_fornnunet", "no_resampling_hack")
_MAX_SIDE = 8192


@dataclass(frozen=True)
class Resampling:
    function: str
    order: int
    order_z: int
    separate_z: bool | None
    """Whether the coarsest axis is resampled apart. None leaves that to the anisotropy."""
    anisotropy: float

    @staticmethod
    def of(function: str, given: Mapping[str, Any]) -> Resampling:
        is_torch = function == "resample_torch_fornnunet"
        orders = (1, 0) if is_torch else (int(given.get("order", 3)), int(given.get("order_z", 0)))
        modes = given.get("mode", "linear"), given.get("aniso_axis_mode", "nearest-exact")
        if given.get("is_seg") or modes != ("linear", "nearest-exact") or {*orders} - {*range(6)}:
            raise ValueError(f"{function} has the arguments {dict(given)}")
        separate = given.get("force_separate_z", None if is_torch else False)
        anisotropy = float(given.get("separate_z_anisotropy_threshold", 3))
        return Resampling(function, *orders, separate, anisotropy)

    @property
    def is_off(self) -> bool:
        return self.function == "no_resampling_hack"

    def between(
        self, old: Sequence[int], new: Sequence[int], *spacings: Sequence[float]
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        """For one channel. `spacings` are the old one and the new."""
        changed = sorted((a for a in range(3) if old[a] != new[a]), key=lambda a: new[a] / old[a])
        if any(max(old[axis], new[axis]) > _MAX_SIDE for axis in changed):
            raise TrtDslError(
                f"Resampling {list(old)} to {list(new)} takes a side over {_MAX_SIDE:,}. Check the "
                "file's spacing, or cut it up."
            )
        z = self._separate_axis(spacings)
        matrices = {axis: self._matrix(old[axis], new[axis], axis == z) for axis in changed}
        spline = [axis for axis in range(3) if axis != z]

        def product(x: torch.Tensor, axis: int) -> torch.Tensor:
            matrix = torch.as_tensor(matrices[axis], device=x.device)
            return torch.tensordot(x, matrix, ([axis], [1])).movedim(-1, axis)  # type: ignore[no-any-return]

        def resample(x: torch.Tensor) -> torch.Tensor:
            y = functools.reduce(product, [axis for axis in changed if axis != z], x)
            if self.order > 1:  # its overshoot is cut off, in each slice if those are apart
                y = y.clamp(x.amin(spline, keepdim=True), x.amax(spline, keepdim=True))
            return product(y, z) if z is not None and z in changed else y

        return resample

    def _separate_axis(self, spacings: Sequence[Sequence[float]]) -> int | None:
        uneven = [each for each in spacings if max(each) / min(each) > self.anisotropy]
        deciding = uneven if self.separate_z is None else spacings if self.separate_z else []
        coarsest = [a for each in deciding[:1] for a in range(3) if each[a] == max(each)]
        return coarsest[0] if len(coarsest) == 1 else None

    def _matrix(self, old: int, new: int, is_z: bool) -> Array:
        if self.function == "resample_torch_fornnunet":
            mode = "nearest-exact" if is_z else "linear"
            return np.asarray(F.interpolate(torch.eye(old)[None], new, mode=mode)[0].T)
        return _spline(old, new, self.order_z if is_z else self.order, is_z)


@functools.lru_cache(32)
def _spline(old: int, new: int, order: int, is_z: bool) -> Array:
    """(new, old): what SciPy makes of each unit vector. Its two ways break ties differently."""
    from scipy import ndimage

    at = [old / new * (np.arange(new) + 0.5) - 0.5]
    columns = [
        ndimage.map_coordinates(unit, at, order=order, mode="nearest")
        if is_z
        else ndimage.zoom(unit, new / old, order=order, mode="nearest", grid_mode=True)
        for unit in np.eye(old)
    ]
    matrix = np.stack(columns, 1)
    return np.where(np.abs(matrix) < 1e-12, 0, matrix).astype(np.float32)  # no slow denormals
