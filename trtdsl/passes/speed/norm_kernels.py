"""A large norm, with the sum and the activation after it, as kernels of our own between plans.

TensorRT's layer gives each channel to one block of threads, which leaves most of a GPU idle.
"""

import functools
import math
from typing import Any

import numpy as np

from trtdsl import kernels, ops
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.scope import scope
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.activation import LeakyRelu, Prelu
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, Norm
from trtdsl.passes.handover import drop_round_trips, hand_on, take_over
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.norm_sums import Sums

LEAST_ELEMENTS, LEAST_PIXELS = 1 << 20, 1 << 14
"""With fewer of both, three launches cost as much as they save."""
_BLOCKS, _THREADS, _BLOCK_ELEMENTS = 1024, 256, 8192
_NORM = Pattern(InstanceNorm | GroupNorm)


def _is_rectifier(op: Op) -> bool:
    return op.kind == "relu" or isinstance(op, LeakyRelu | Prelu)


def norm_kernels(graph: Graph) -> Graph:
    fused = _alone(_activated(_residual(graph)))
    return graph if fused is graph else drop_round_trips(fused)


@rule(Pattern(_is_rectifier, Pattern("add", _NORM, Pattern(Op, shared=True), commutes=True)))
def _residual(act: Match[Op], add: Match[Op], norm: Match[Norm], other: Match[Op]) -> Replacement:
    added = [x for x in add.inputs if x not in norm.node.outputs]
    fits = [(x.shape, x.dtype) for x in added] == [(norm.shape, "float32")]
    is_wider = other.node.precision or not other.inputs or act.node.precision
    return _fused(norm, _slope(act.op), *added) if fits and not is_wider else None


@rule(Pattern(_is_rectifier, _NORM))
def _activated(act: Match[Op], norm: Match[Norm]) -> Replacement:
    return None if act.node.precision else _fused(norm, _slope(act.op))


@rule(_NORM)
def _alone(norm: Match[Norm]) -> Replacement:
    return _fused(norm, 1)


def _slope(op: Op) -> Any:
    return op.weight if isinstance(op, Prelu) else getattr(op, "negative_slope", 0)


def _steps(norm: Match[Norm]) -> Sums | None:
    """None unless the map is large, of a fixed size, and held in FP16."""
    before = node_of(norm.x)
    may_be_wider = norm.node.precision or before.precision or before.op.needs_fp32
    if may_be_wider or not before.inputs or norm.x.dtype != "float32" or not all_fixed(norm.shape):
        return None
    if norm.x.ndim not in ((5,) if isinstance(norm.op, GroupNorm) else (4, 5)):
        return None  # in 2D, TensorRT has a fast group norm
    batch, channels, *sizes = map(int, norm.shape)
    elements = batch * channels * (pixels := math.prod(sizes))
    is_large = elements >= LEAST_ELEMENTS or pixels >= LEAST_PIXELS
    fits = batch <= _BLOCKS and math.lcm(channels, 8) <= 8 * _THREADS and channels * pixels < 2**31
    if not (is_large and fits) or channels * pixels % 8:
        return None
    chunks = max(min(_BLOCKS, elements // _BLOCK_ELEMENTS) // batch, 1)
    return Sums(norm.op, batch, channels, tuple(sizes), -(-pixels // (8 * chunks)) * 8)


def _fused(norm: Match[Norm], slope: Any, *added: Tensor) -> Tensor | None:
    if (steps := _steps(norm)) is None:
        return None
    lanes = math.lcm(steps.channels, 8) // 8

    def plain(x: Tensor, factors: Tensor, slopes: Tensor, *others: Tensor) -> Tensor:
        y = sum((other.to("float32") for other in others), steps.applied(x, factors))
        return ops.where(y < 0, y * slopes, y).to("float16")

    x, others = hand_on(norm.x), list(map(hand_on, added))
    widths = {"channels": steps.channels, "groups": steps.groups, "lanes": lanes}
    source = kernels.source("norm", adds=len(added), **widths)
    kernel = functools.partial(ops.kernel, source, x)
    by_chunk: dict[str, Any] = {
        "grid": (steps.chunks, steps.batch),
        "block": _THREADS // lanes * lanes,
    }
    places = steps.pixels, steps.centre
    with scope(precision="fp32"):
        sums = kernel(
            name="norm_sums", plain=steps.sums, scalars=(*places, steps.chunk), **by_chunk
        )
        factors = kernel(
            sums,
            steps.affine(),
            name="norm_factors",
            plain=steps.factors,
            scalars=(*places, steps.chunks, float(steps.op.eps)),
            grid=(steps.groups, steps.batch),
            block=128,
        )
        slopes = ops.constant(np.broadcast_to(slope, steps.channels).astype(np.float32))
        sizes = steps.pixels, steps.chunk
        y = kernel(
            factors, slopes, *others, name="norm_apply", plain=plain, scalars=sizes, **by_chunk
        )
    return take_over(y)
