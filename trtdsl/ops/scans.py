"""Running totals along an axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.spec import FLOATS, DType, Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import reduction
from trtdsl.ops.arguments import axis, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.elementwise import eq, maximum, where
from trtdsl.ops.indexing import index_select
from trtdsl.ops.shape import require_size
from trtdsl.optional import torch

_TAPS = 8
_LONGEST = _TAPS**9
"""Of an axis whose size is known only at run time."""


@dataclass(frozen=True, eq=False)
class CumSum(Op, tag="cumsum"):
    dim: int

    @property
    def needs_fp32(self) -> bool:
        return True

    def infer(self, x: Spec) -> Spec:
        axis(self.dim, x.ndim)
        require(x.dtype not in ("bool", "uint8"), f"It can't add in {x.dtype}. Use ops.cast.")
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        dim = b.constant(self.dim % b.output.ndim, "int32")
        layer = b.net.add_cumulative(x, dim, b.trt.CumulativeOperation.SUM, False, False)
        return layer.get_output(0)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.cumsum(self.dim, dtype=x.dtype)


@operator
def cumsum(x: Tensor, dim: int) -> Tensor:
    check_tensors(x)
    return apply(CumSum(plain(dim)), x if x.dtype in FLOATS else x.to("int64"))


def neutral(function: str, dtype: DType) -> float:
    """The value that leaves a reduction as it is. TensorRT 8 has only 32 bits for an int64."""
    if function not in ("amax", "amin"):
        return int(function == "prod")
    if dtype in FLOATS:
        return -math.inf if function == "amax" else math.inf
    if dtype == "bool":
        return function == "amin"
    limits = np.iinfo("uint8" if dtype == "uint8" else "int32")
    return int(limits.min if function == "amax" else limits.max)


def scan(x: Tensor, dim: int, function: str, keys: Tensor | None = None) -> Tensor:
    """Each element reduced with those before it, or with those of them that have its sorted key.

    Each step reaches `_TAPS` times as far back as the last.
    """
    dim, size = dim % x.ndim, x.shape[dim]
    if not isinstance(size, int):
        x = require_size(x, _LONGEST - size)
    reach = 1
    while reach < (size if isinstance(size, int) else _LONGEST):
        places = arange(size)[:, None] - arange(_TAPS) * reach
        counts = (places >= 0).reshape(places.shape + (1,) * (x.ndim - dim - 1))
        places = maximum(places, 0)
        if keys is not None:
            counts = counts & eq(index_select(keys, dim, places), keys.unsqueeze(dim + 1))
        taps = where(counts, index_select(x, dim, places), neutral(function, x.dtype))
        x = getattr(reduction, function)(taps, dim + 1).to(x.dtype)
        reach *= _TAPS
    return x
