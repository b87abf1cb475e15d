"""The places where a mask is true: a list of a stated length, and a count."""

from __future__ import annotations

from typing import NamedTuple

from trtdsl.graph.apply import check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import check_sizes, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.joining import stack
from trtdsl.ops.placing import placed_within
from trtdsl.ops.scans import cumsum
from trtdsl.ops.shape import full


class Found(NamedTuple):
    indices: Tensor
    """(max_count, x.ndim), in PyTorch's order. Rows past the count are zeros."""
    count: Tensor  # type: ignore[assignment]
    complete: Tensor
    """False if there were more than `max_count`."""


@operator
def nonzero(x: Tensor, max_count: Size | None = None) -> Found:
    """The first `max_count` rows of `torch.nonzero`. By default there is room for all."""
    check_tensors(x)
    require(x.ndim, "The input needs at least one dimension.")
    mask = x.to("bool").flatten()
    most = mask.shape[0] if max_count is None else plain(max_count)
    check_sizes("max_count", (most,))
    ranks = cumsum(mask, 0)
    targets = e.where(mask, e.minimum(ranks - 1, most), most)
    places = placed_within(full((most,), 0), 0, targets, arange(mask.shape[0]))
    columns = [places // product(x.shape[at + 1 :]) % size for at, size in enumerate(x.shape)]
    indices = stack(columns, 1) if x.ndim > 1 else places[:, None]
    return Found(indices, e.minimum(ranks[-1], most).to("int32"), ranks[-1] <= most)
