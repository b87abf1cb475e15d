"""The sliding window, with the mean over mirrorings and folds in each tile."""

from __future__ import annotations

import functools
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
from trtdsl.vision.channels import ports_of
from trtdsl.vision.tiles import blended
from trtdsl.vision.tiling import Tiling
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
        precision: Precision | None,
        verify: bool,
    ) -> None:
        """With no precision, a Network runs on the reference."""
        self._patch, self._step, self._classes = plans.patch, step, len(plans.labels)
        self._flips = [
            [axis + 2 for axis in axes]
            for count in range(len(mirror_axes) + 1)
            for axes in itertools.combinations(mirror_axes, count)
        ]
        tile = (len(plans.normalizations), *plans.patch)
        wanted = min(max(_BATCH_VOXELS // math.prod(plans.patch), 1), _MAX_BATCH)
        wanted = wanted if precision else 1
        self._batch = min(_batch_of(fold, tile, self._classes, wanted) for fold in folds)
        self.precision: str | None = "fp32"
        self._runs: list[Callable[[Any], Any]] = []
        for fold in folds:
            if isinstance(fold, Network) and precision:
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
        tiling = self._tiling(items.shape[2:])
        if x.is_cuda and 8 * self._classes * items[:, 0].numel() < _free_memory(device):
            logits = blended_tensors(self._mean_logits, items, tiling, self._batch)
        else:

            def from_host(tiles: Any) -> torch.Tensor:
                return self._mean_logits(torch.as_tensor(tiles, device=device)).cpu()

            logits = torch.as_tensor(blended(from_host, items.cpu(), tiling, self._batch))
        kept = (slice(lack // 2, lack // 2 + n) for lack, n in zip(lacking, size, strict=True))
        unpadded: Any = (..., *kept)
        logits = logits[unpadded]
        return logits[0] if count == 3 else logits.transpose(0, 1)

    def _mean_logits(self, tiles: torch.Tensor) -> torch.Tensor:
        total = torch.zeros((), device=tiles.device)
        for flip in self._flips:
            mirrored = tiles.flip(flip).contiguous()
            results = [_first(run(mirrored)) for run in self._runs]
            total = total + sum(results[1:], results[0]).flip(flip)
        return total / (len(self._flips) * len(self._runs))

    def _tiling(self, size: Sequence[int]) -> Tiling:
        starts, windows = [], []
        for n, tile in zip(size, self._patch, strict=True):
            gaps = math.ceil((n - tile) / (tile * self._step))
            starts.append([round((n - tile) / max(gaps, 1) * at) for at in range(gaps + 1)])
            windows.append(np.exp(-32 * ((np.arange(tile, dtype="f") - tile // 2) / tile) ** 2))
        return Tiling(self._patch, tuple(starts), tuple(windows))


def blended_tensors(
    model: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, tiling: Tiling, batch: int
) -> torch.Tensor:
    """As `blended`, which would take a function's tiles through the host."""
    windows = (torch.as_tensor(window, device=x.device) for window in tiling.windows)
    bell = functools.reduce(lambda outer, inner: outer[..., None] * inner, windows)
    weight, total, places = x.new_zeros(x.shape[2:]), None, list[Any]()
    for starts in itertools.product(*tiling.starts):
        spans = tuple(slice(at, at + n) for at, n in zip(starts, tiling.tile, strict=True))
        weight[spans] += bell
        places += [(item, ..., *spans) for item in range(len(x))]
    for at in range(0, len(places), batch):
        group = places[at : at + batch]
        results = model(torch.stack([x[p] for p in group + group[-1:] * (batch - len(group))]))
        total = x.new_zeros(len(x), results.shape[1], *x.shape[2:]) if total is None else total
        for place, result in zip(group, results, strict=False):
            total[place].addcmul_(result, bell)
    assert total is not None
    return total.div_(weight)


def _batch_of(model: Network | Engine, tile: tuple[int, ...], classes: int, wanted: int) -> int:
    x, y = (next(iter(ports.values())) for ports in ports_of(model))
    if (x.shape[1], y.shape[1], len(x.shape)) != (tile[0], classes, len(tile) + 1):
        raise TrtDslError(
            f"The model goes from {show(x.shape)} to {show(y.shape)}, but the plans have tiles of "
            f"{show(tile)} and {classes} classes. Give the plans and dataset.json of its training."
        )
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
