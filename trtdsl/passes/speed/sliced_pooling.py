"""Max pooling by 2 as the maximum of slices, which moves data faster than the pooling kernel."""

import functools
import math
from collections.abc import Iterable

from trtdsl import ops
from trtdsl.graph.op import Op
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.pooling import MaxPool
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.packing import packed_form


@rule(Pattern(MaxPool))
def sliced_pooling(pool: Match[MaxPool]) -> Replacement:
    if pools_by_two(pool.op, 3):
        return None if (packed := packed_form(pool.x)) is None else _overlapping(packed)
    if not pools_by_two(pool.op, 2) or not all_fixed(pool.shape[2:]):
        return None
    rows, columns = ([slice(n, 2 * size, 2) for n in (0, 1)] for size in pool.shape[2:])
    return _largest(pool.x[..., row, column] for row in rows for column in columns)


def pools_by_two(op: Op, kernel: int) -> bool:
    """Whether it is the usual max pooling of stride 2 with that kernel, 2 or 3."""
    if not isinstance(op, MaxPool) or op.return_indices or op.ceil_mode:
        return False
    geometry = op.kernel_size, op.reach, op.stride, op.padding
    return geometry == tuple((n, n) for n in (kernel, kernel, 2, kernel - 2))


def _overlapping(packed: Tensor) -> Tensor:
    """A 3×3 window is a block, and the last row and column of the blocks before it."""
    places = ops.pad(packed, (1, 0, 1, 0), value=-math.inf).chunk(4, 1)
    taps = [(1, slice(None, -1)), (0, slice(1, None)), (1, slice(1, None))]
    return _largest(places[2 * i + j][..., down, along] for i, down in taps for j, along in taps)


def _largest(maps: Iterable[Tensor]) -> Tensor:
    return functools.reduce(ops.maximum, maps)
