"""PyTorch's operators that order values, or carry a result along an axis."""

import functools
from typing import Any

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.aten_math import typed
from trtdsl.importer.registry import aten, tensor
from trtdsl.ops.scans import neutral, scan

aten("median")(ops.median)


@aten("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return ops.sort(x, dim, descending)


def _at_rank(x: Tensor, rank: Any, dim: int, keepdim: bool) -> list[Tensor]:
    parts = (ops.gather(part, dim, rank) for part in ops.sort(x, dim))
    return [part if keepdim else part.squeeze(dim) for part in parts]


@aten("kthvalue")
def kthvalue(x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    shape = [1 if at == dim % x.ndim else size for at, size in enumerate(x.shape)]
    return _at_rank(x, ops.constant(k - 1).expand(shape), dim, keepdim)


@aten("nanmedian")
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return nanmedian(x.flatten(), 0)[0]
    return _at_rank(x, ops.maximum((~ops.isnan(x)).sum(dim, True) - 1, 0) // 2, dim, keepdim)


@aten("searchsorted")
def searchsorted(
    edges: Tensor,
    x: Any,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
    **_: Any,
) -> Tensor:
    """Each value is compared with every edge."""
    edges = edges if sorter is None else ops.gather(edges, -1, sorter)
    edges, x = edges.unsqueeze(-2) if edges.ndim > 1 else edges, tensor(x)[..., None]
    return ops.sum(~(edges > x if right or side == "right" else edges >= x), -1)


aten("bucketize")(lambda x, edges, **settings: searchsorted(edges, x, **settings))


@aten("cumsum")
def cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return ops.cumsum(typed(x, dtype), dim)


@aten("cumprod")
def cumprod(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    with scope(precision="fp32"):
        return scan(typed(x, dtype or (None if "float" in x.dtype else "int64")), dim, "prod")


def _running(function: str, x: Tensor, dim: int) -> list[Tensor]:
    """A tie goes to the later element, and so does NaN."""
    places = ops.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    is_nan = ops.isnan(x)
    best = scan(ops.where(is_nan, neutral(function, x.dtype), x), dim, function)
    leads = is_nan | (ops.eq(x, best) & ops.eq(ops.cumsum(is_nan, dim), 0))
    places = scan(ops.where(leads, places, 0), dim, "amax")
    return [ops.gather(x, dim, places), places]


for _name in ("max", "min"):
    aten(f"cum{_name}")(functools.partial(_running, f"a{_name}"))
