"""PyTorch's operators that only move values."""

from typing import Any

from trtdsl import ops
from trtdsl.graph.size import Size, product
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.registry import aten, tensor
from trtdsl.ops.indexing import sliced

_SAME = "permute transpose flatten unsqueeze repeat chunk unbind flip split"
for _name in _SAME.split():
    aten(_name)(getattr(ops, _name))
aten("split_with_sizes")(ops.split)

END = 2**62


@aten("clone", "contiguous", "alias", "detach", "lift_fresh_copy")
def identity(x: Tensor, **_: Any) -> Tensor:
    return x


@aten("sym_size")
def size(x: Tensor, dim: int) -> Size:
    return x.shape[dim]


@aten("sym_numel")
def numel(x: Tensor) -> Size:
    return product(x.shape)


@aten("view", "reshape", "_unsafe_view")
def reshape(x: Tensor, shape: Any) -> Tensor:
    return x if x.shape == tuple(shape) else ops.reshape(x, shape)


@aten("expand")
def expand(x: Tensor, shape: Any, implicit: bool = False) -> Tensor:
    return x if x.shape == tuple(shape) else ops.expand(x, shape)


@aten("squeeze")
def squeeze(x: Tensor, dim: Any = None) -> Tensor:
    """A size that varies was not 1 in the export, so it stays."""
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, list) else [dim]
    return ops.squeeze(x, [n for n in dims if x.shape[n] == 1])


@aten("t")
def t(x: Tensor) -> Tensor:
    return x.transpose(0, 1) if x.ndim == 2 else x


@aten("cat", "concat")
def cat(tensors: Any, dim: int = 0) -> Tensor:
    return ops.cat([x for x in tensors if 0 not in x.shape], dim)


@aten("stack")
def stack(tensors: Any, dim: int = 0) -> Tensor:
    return ops.stack(tensors, dim)


@aten("slice")
def slice_(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    start = None if start == 0 else start
    end = None if end == x.shape[dim] or (isinstance(end, int) and end >= END) else end
    return x if (start, end, step) == (None, None, 1) else sliced(x, dim % x.ndim, start, end, step)


@aten("select")
def select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x[(slice(None),) * (dim % x.ndim) + (index,)]


@aten("index", "_unsafe_index")
def index(x: Tensor, indices: Any) -> Tensor:
    return x[tuple(slice(None) if item is None else item for item in indices)]


@aten("embedding")
def embedding(table: Any, indices: Tensor, *_: Any) -> Tensor:
    return ops.index_select(tensor(table), 0, indices)


@aten("copy", "fill")
def copy(target: Any, source: Any, *_: Any) -> Tensor:
    return expand(tensor(source).to(target.dtype), target.shape)


@aten("roll")
def roll(x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    return ops.roll(x, shifts, dims) if dims else ops.roll(x.flatten(), shifts, 0).reshape(x.shape)


@aten("index_select")
def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    return ops.index_select(x, dim, index if index.ndim else index.reshape(1))


@aten("gather")
def gather(x: Tensor, dim: int, index: Any, sparse_grad: bool = False) -> Tensor:
    return ops.gather(x, dim, index) if index.ndim else ops.index_select(x, dim, index)
