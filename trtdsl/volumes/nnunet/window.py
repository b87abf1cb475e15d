"""The sliding window, with the mean over mirrorings and folds in each tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import Precision, show
from trtdsl.network import Network
from trtdsl.optional import F, torch
from trtdsl.runtime.cuda import has_gpu
from trtdsl.vision.channels import ports_of
from trtdsl.vision.tiles import Tiling, blended
from trtdsl.volumes.nnunet.plans import Plans

_BATCH_VOXELS, _MAX_BATCH = 2**21, 16
"""Small patches go to an engine in batches, up to these."""


class SlidingWindow:
    def __init__(
        self,
        folds: Sequence[Network | Engine],
        plans: Plans,
        mirror_axes: Sequence[int],
        step: float,
        precision: Precision,
        verify: bool,
    ) -> None:
        self._patch, self._step, self._classes = plans.patch, step, len(plans.labels)
        self._flips = [
            [axis + 2 for axis in axes]
            for count in range(len(mirror_axes) + 1)
            for axes in itertools.combinations(mirror_axes, count)
        ]
        tile = (len(plans.normalizations), *plans.patch)
        self._batch = min(_batch_of(fold, tile, self._classes) for fold in folds)
        self.precision: str | None = "fp32"
        self._runs: list[Callable[[Any], Any]] = []
        for fold in folds:
            if isinstance(fold, Network) and has_gpu():
                fold = fold.build_engine((self._batch, *tile), precision, verify=verify)
            self.precision = fold.precision if isinstance(fold, Engine) else self.precision
            self._runs.append(fold if isinstance(fold, Engine) else fold.evaluate)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """From (c, d, h, w) to logits. Those that would fill the GPU are summed on the host."""
        device, count = x.device, len(self._patch)
        items = x[None] if count == 3 else x.transpose(0, 1)
        size = items.shape[2:]
        lacking = [max(want - n, 0) for want, n in zip(self._patch, size, strict=True)]
        items = F.pad(items, [n for lack in lacking[::-1] for n in (lack // 2, lack - lack // 2)])
        if x.is_cuda and 8 * self._classes * items[:, 0].numel() > _free_memory(device):
            items = items.cpu()

        def mean_logits(tiles: Any) -> torch.Tensor:
            tiles, total = torch.as_tensor(tiles, device=device), torch.zeros((), device=device)
            for flip in self._flips:
                mirrored = tiles.flip(flip)
                results = [_first(run(mirrored)) for run in self._runs]
                total = total + sum(results[1:], results[0]).flip(flip)
            return (total / (len(self._flips) * len(self._runs))).to(items.device)

        tiling = self._tiling(items.shape[2:])
        logits = torch.as_tensor(blended(mean_logits, items.contiguous(), tiling, self._batch))
        kept = (slice(lack // 2, lack // 2 + n) for lack, n in zip(lacking, size, strict=True))
        unpadded: Any = (..., *kept)
        logits = logits[unpadded]
        return logits[0] if count == 3 else logits.transpose(0, 1)

    def _tiling(self, size: Sequence[int]) -> Tiling:
        starts, windows = [], []
        for n, tile in zip(size, self._patch, strict=True):
            gaps = math.ceil((n - tile) / (tile * self._step))
            starts.append([round((n - tile) / max(gaps, 1) * at) for at in range(gaps + 1)])
            windows.append(np.exp(-32 * ((np.arange(tile, dtype="f") - tile // 2) / tile) ** 2))
        return Tiling(self._patch, tuple(starts), tuple(windows))


def _batch_of(model: Network | Engine, tile: tuple[int, ...], classes: int) -> int:
    x, y = (next(iter(ports.values())) for ports in ports_of(model))
    if (x.shape[1], y.shape[1], len(x.shape)) != (tile[0], classes, len(tile) + 1):
        raise TrtDslError(
            f"The model goes from {show(x.shape)} to {show(y.shape)}, but the plans have tiles of "
            f"{show(tile)} and {classes} classes. Give the plans and dataset.json of its training."
        )
    wanted = min(max(_BATCH_VOXELS // math.prod(tile[1:]), 1), _MAX_BATCH) if has_gpu() else 1
    if isinstance(model, Network):
        return x.shape[0] if isinstance(x.shape[0], int) else wanted
    for shapes in x.ranges:
        if shapes.holds((batch := min(max(wanted, shapes.min[0]), shapes.max[0]), *tile)):
            return int(batch)
    raise TrtDslError(
        f"The engine doesn't take the plans' patch. Build it with --shape "
        f"{'x'.join(map(str, (1, *tile)))}."
    )


def _free_memory(device: torch.device) -> int:
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def _first(results: Any) -> torch.Tensor:
    return torch.as_tensor(next(iter(results.values())) if isinstance(results, dict) else results)
