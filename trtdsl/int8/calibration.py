"""Finding the range that each tensor needs, from a histogram of its magnitudes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.compile.progress import showing
from trtdsl.errors import TrtDslError
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.optional import torch

METHODS = ("max", "percentile", "mse")
_BINS = 4096


class Histogram:
    """Its range doubles as needed, so the data is read only once."""

    def __init__(self) -> None:
        self.counts, self.top, self.peak = np.zeros(_BINS), 2.0**-20, 0.0

    def add(self, x: torch.Tensor, name: str) -> None:
        sizes = x.float().abs()
        if not np.isfinite(peak := float(sizes.max())):
            raise TrtDslError(
                f"The calibration data makes {name!r} infinite or NaN. Check the data."
            )
        self.peak = max(self.peak, peak)
        while self.top < self.peak:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), (0, _BINS // 2))
            self.top *= 2
        self.counts += to_numpy(sizes[sizes > 0].histc(_BINS, 0, self.top))

    def limit(self, method: str, percentile: float) -> float:
        if method == "max" or not self.counts.any():
            return self.peak
        middles: Array = (np.arange(_BINS) + 0.5) * self.top / _BINS
        if method == "percentile":
            total = np.cumsum(self.counts)
            return float(middles[np.searchsorted(total, total[-1] * percentile / 100)])
        limits = np.linspace(0.1, 1, 91)[:, None] * self.peak
        errors = np.maximum(
            np.square(np.maximum(middles - limits, 0)), np.square(limits / 127) / 12
        )
        return float(limits[(errors @ self.counts).argmin(), 0])


def calibrate(
    graph: Graph,
    tensors: Collection[Tensor],
    samples: Iterable[Mapping[str, Any]],
    method: str,
    percentile: float,
) -> dict[Tensor, float]:
    """The largest magnitude to keep, for each tensor. The parts of a split count as one."""
    histograms = {node_of(x).name: Histogram() for x in tensors}

    def watch(node: Node, x: torch.Tensor) -> torch.Tensor:
        if node.name in histograms:
            histograms[node.name].add(x, node.name)
        return x

    count = 0
    with showing("Calibrating") as status:
        for count, sample in enumerate(samples, 1):
            status.text = f"Calibrating on sample {count}"
            evaluate(graph, sample, watch)
    if not count:
        raise TrtDslError("There is no data to calibrate on. Give a folder of images, or arrays.")
    return {x: histograms[node_of(x).name].limit(method, percentile) for x in tensors}
