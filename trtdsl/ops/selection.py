"""The places where a mask is true: a list of a stated length, and a count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from trtdsl.graph.apply import apply_many, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.op import Op
from trtdsl.graph.size import Size, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.arguments import check_sizes, plain
from trtdsl.ops.constants import arange
from trtdsl.ops.joining import stack
from trtdsl.ops.placing import placed_within
from trtdsl.ops.scans import cumsum
from trtdsl.ops.shape import full
from trtdsl.optional import torch


class Found(NamedTuple):
    indices: Tensor
    """(max_count, x.ndim), in PyTorch's order. Rows past the count are zeros."""
    count: Tensor  # type: ignore[assignment]
    complete: Tensor
    """False if there were more than `max_count`."""


@dataclass(frozen=True, eq=False)
class Nonzero(Op, tag="nonzero"):
    max_count: Size

    def infer(self, mask: Spec) -> tuple[Spec, Spec, Spec]:
        check_sizes("max_count", (self.max_count,))
        require(mask.ndim and mask.dtype == "bool", "The input needs at least one dimension.")
        return Spec((self.max_count, mask.ndim), "int64"), Spec((), "int32"), Spec((), "bool")

    def expand(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mask, most = x.flatten(), self.max_count
        ranks = cumsum(mask, 0)
        targets = e.where(mask, e.minimum(ranks - 1, most), most)
        places = placed_within(full((most,), 0), 0, targets, arange(mask.shape[0]))
        columns = [places // product(x.shape[at + 1 :]) % size for at, size in enumerate(x.shape)]
        indices = stack(columns, 1) if x.ndim > 1 else places[:, None]
        return indices, e.minimum(ranks[-1], most).to("int32"), ranks[-1] <= most

    def reference(self, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        most, count = int(self.max_count), mask.sum()
        indices = torch.nonzero_static(mask, size=most, fill_value=0)
        return indices, count.clamp(max=most).int(), count <= most


@operator
def nonzero(x: Tensor, max_count: Size | None = None) -> Found:
    """The first `max_count` rows of `torch.nonzero`. By default there is room for all."""
    check_tensors(x)
    most = product(x.shape) if max_count is None else plain(max_count)
    return Found(*apply_many(Nonzero(most), x.to("bool")))
