"""nnU-Net's ways to normalise a channel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.optional import torch

SCHEMES = {
    "ZScoreNormalization": "z-score",
    "CTNormalization": "CT",
    "NoNormalization": "none",
    "RescaleTo01Normalization": "0 to 1",
    "RGBTo01Normalization": "RGB",
}
_LEAST = 1e-8


@dataclass(frozen=True)
class Normalization:
    scheme: str
    is_masked: bool
    """Whether the zeros round the body are left out, and left as they are."""
    statistics: tuple[float, ...]
    """For CT, of the training set: the bounds, the mean and the deviation."""

    @staticmethod
    def of(name: str, is_masked: Any, statistics: Mapping[str, Any]) -> Normalization:
        scheme = SCHEMES[name]
        keys = ("percentile_00_5", "percentile_99_5", "mean", "std") if scheme == "CT" else ()
        values = tuple(float(statistics[key]) for key in keys)
        return Normalization(scheme, bool(is_masked) and scheme == "z-score", values)

    def __call__(self, x: torch.Tensor, body: torch.Tensor | None) -> torch.Tensor:
        if self.scheme == "CT":
            low, high, mean, std = self.statistics
            return (x.clamp(low, high) - mean) / max(std, _LEAST)
        if self.scheme == "z-score":
            if self.is_masked and body is not None:
                return torch.where(body, _z_score(x, x[body]), x) if body.any() else x
            return _z_score(x, x)
        if self.scheme == "0 to 1":
            return (x - x.min()) / (x.max() - x.min()).clamp(min=_LEAST)
        if self.scheme == "RGB" and (x.min() < 0 or x.max() > 255):
            raise TrtDslError("The model takes RGB from 0 to 255. Convert the image to 8 bits.")
        return x / 255 if self.scheme == "RGB" else x


def _z_score(x: torch.Tensor, sample: torch.Tensor) -> torch.Tensor:
    std, mean = torch.std_mean(sample, correction=0)
    return (x - mean) / std.clamp(min=_LEAST)
