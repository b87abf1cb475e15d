"""Layers that exporters spell out in several nodes, made one again for the speed rewrites to find.

Each takes the name of the node whose result it gives.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.graph import Graph
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo, rewrite_where
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Gelu, PlainActivation
from trtdsl.ops.constants import Constant
from trtdsl.ops.convolution import Filter
from trtdsl.ops.elementwise import Binary
from trtdsl.ops.indexing import Slice
from trtdsl.ops.joining import Cat, Split
from trtdsl.ops.normalisation import BatchNorm, GroupNorm, InstanceNorm
from trtdsl.ops.padding import Pad
from trtdsl.ops.reduction import Reduce
from trtdsl.ops.shape import Reshape
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_ANY = Pattern(Op, shared=True)
_CONSTANT = Pattern(Constant, shared=True)
_GATED = {"sigmoid": "silu", "hardsigmoid": "hardswish"}


def restore_layers(graph: Graph) -> Graph:
    for restore in (_gated, _mish, _gelu, _group_norm, _affine, _stacked_sum, _empty_pad, _splits):
        graph = restore(graph)
    return graph


def _instead(layer: Match[Op], op: Op, x: Tensor) -> Sequence[Tensor]:
    return redo(layer.node, [x], op=op)


@rule(Pattern("mul", Pattern(lambda op: op.kind in _GATED), _ANY, commutes=True))
def _gated(mul: Match[Op], gate: Match[Op], _: Match[Op]) -> Replacement:
    if gate.x not in mul.inputs:
        return None
    return _instead(mul, PlainActivation(_GATED[gate.op.kind]), gate.x)


@rule(Pattern("mul", Pattern("tanh", Pattern("softplus")), _ANY, commutes=True))
def _mish(mul: Match[Op], _: Match[Op], softplus: Match[Op], __: Match[Op]) -> Replacement:
    is_mish = softplus.x in mul.inputs and softplus.op.arguments["beta"] == 1
    return _instead(mul, PlainActivation("mish"), softplus.x) if is_mish else None


def _factors(x: Tensor, depth: int = 2) -> list[Tensor]:
    if node_of(x).op.kind != "mul" or not depth:
        return [x]
    return [factor for part in node_of(x).inputs for factor in _factors(part, depth - 1)]


def _is_number(x: Tensor, value: float) -> bool:
    op = node_of(x).op
    return isinstance(op, Constant) and not x.ndim and math.isclose(op.value, value, rel_tol=1e-6)


@rule(Pattern("mul"))
def _gelu(mul: Match[Op]) -> Replacement:
    """The product of x, 0.5 and erf(x / √2) + 1, in any order."""
    for whole, other in (mul.inputs, mul.inputs[::-1]):
        factors = [whole, *_factors(other, 1)]
        for gate in map(node_of, factors if len(factors) == 3 else ()):
            if gate.op.kind != "add" or not _is_number(gate.inputs[1], 1):
                continue
            erf = node_of(gate.inputs[0])
            scaled = node_of(erf.inputs[0]) if erf.op.kind == "erf" else erf
            if scaled is erf or scaled.op.kind != "div":
                continue
            x, root = scaled.inputs
            has_half = any(_is_number(factor, 0.5) for factor in factors)
            if x in factors and has_half and _is_number(root, math.sqrt(2)):
                return _instead(mul, Gelu("none"), x)
    return None


@rule(Pattern(Reshape, Pattern(InstanceNorm, Pattern(Reshape))))
def _group_norm(back: Match[Op], norm: Match[InstanceNorm], rows: Match[Op]) -> Replacement:
    x, groups = rows.x, int(norm.shape[1])
    if x.shape != back.shape or x.ndim < 3 or x.shape[0] != norm.shape[0]:
        return None
    if not isinstance(channels := x.shape[1], int) or channels % groups:
        return None
    scale, shift = (part.repeat(channels // groups) for part in norm.op.affine((groups,)))
    op = GroupNorm(scale.astype(np.float32), shift.astype(np.float32), norm.op.eps, groups)
    return _instead(back, op, x)


@rule(
    Pattern(
        lambda op: op.kind in ("add", "mul"),
        Pattern(Filter | BatchNorm | GroupNorm),
        _CONSTANT,
        commutes=True,
    )
)
def _affine(step: Match[Op], before: Match[Op], constant: Match[Constant]) -> Replacement:
    """A scale or a shift for each channel joins the norm before it, or becomes a frozen one."""
    value, channels = constant.op.value, before.shape[1]
    shape = (1,) * (len(step.shape) - value.ndim) + value.shape
    is_per_channel = value.size == channels == shape[1] and np.isfinite(value).all()
    if step.shape != before.shape or not is_per_channel:
        return None
    ones, zeros = np.ones(value.size, np.float32), np.zeros(value.size, np.float32)
    norm, x = before.op, before.x
    if not isinstance(norm, BatchNorm | GroupNorm):
        norm, x = BatchNorm(ones, zeros, 0.0, zeros, ones), before.node.outputs[0]
    scale, shift = norm.affine((value.size,))
    change: Array = value.ravel()
    is_product = step.op.kind == "mul"
    scale, shift = (scale * change, shift * change) if is_product else (scale, shift + change)
    op = dataclasses.replace(norm, weight=scale.astype(np.float32), bias=shift.astype(np.float32))
    return _instead(step, op, x)


@rule(Pattern("sum", Pattern(Cat)))
def _stacked_sum(total: Match[Reduce], cat: Match[Cat]) -> Replacement:
    """`torch.stack(maps).sum(0)`."""
    dim, parts = cat.op.dim % len(cat.shape), [node_of(x) for x in cat.inputs]
    if [each % len(cat.shape) for each in total.op.dim] != [dim] or total.op.keepdim:
        return None
    if len(parts) < 2 or not all(_unsqueezes(part, dim) for part in parts):
        return None
    first, *middle, last = (part.inputs[0] for part in parts)
    return redo(total.node, [sum(middle, first), last], op=Binary("add"))


def _unsqueezes(node: Node, dim: int) -> bool:
    if not isinstance(node.op, Reshape):
        return False
    shape = node.inputs[0].shape
    return node.specs[0].shape == (*shape[:dim], 1, *shape[dim:])


@rule(Pattern(Pad))
def _empty_pad(pad: Match[Pad]) -> Replacement:
    return pad.x if all(side == 0 for side in pad.op.pad) else None


def _splits(graph: Graph) -> Graph:
    """Slices that share out an axis are one split, under the name of the first."""
    families: dict[tuple[Tensor, int], dict[int, Node]] = defaultdict(dict)
    for node in graph.layers:
        if isinstance(op := node.op, Slice) and op.step == 1:
            first, count = op.span(size := node.inputs[0].shape[op.dim])
            if all_fixed((first, count, size)):
                families[node.inputs[0], op.dim][int(first)] = node
    ops: dict[Node, tuple[Split, list[Node]]] = {}
    for (x, dim), family in families.items():
        parts = [family[first] for first in sorted(family)]
        sizes = tuple(part.specs[0].shape[dim] for part in parts)
        if len(parts) > 1 and np.cumsum([0, *sizes]).tolist() == [*sorted(family), x.shape[dim]]:
            ops |= dict.fromkeys(parts, (Split(sizes, dim), parts))
    results: dict[Node, Tensor] = {}

    def visit(node: Node, inputs: Sequence[Tensor]) -> Replacement:
        if node in ops and node not in results:
            op, parts = ops[node]
            results.update(zip(parts, redo(parts[0], inputs, op=op), strict=True))
        return results.get(node)

    return rewrite_where(graph, visit)
