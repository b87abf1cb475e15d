"""Full FP32 accuracy from TF32 products, for a TensorRT that ignores being told not to use them.

TF32 keeps 11 bits of each factor, and tensor cores truncate as they add. So each factor is split
into parts that lose nothing. The largest parts lie on a coarse grid, where even their sum is exact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.graph.apply import apply
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.convolution import Filter
from trtdsl.ops.indexing import Gather, IndexSelect
from trtdsl.ops.products import MatMul
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.target import Target
from trtdsl.passes.workarounds.additions import unfused_sum
from trtdsl.passes.workarounds.barriers import read_from_memory

_SHORT_SUM = 128
"""Up to this many terms, the truncation of a sum stays within FP32's own rounding."""


def without_tf32(graph: Graph, target: Target) -> Graph:
    @rule(Pattern(Filter | MatMul))
    def split(layer: Match[Filter | MatMul]) -> Replacement:
        node, op = layer.node, layer.op
        if (node.precision or target.precision) != "fp32" or node.specs[0].dtype != "float32":
            return None
        return _filtered(op, layer.x) if isinstance(op, Filter) else _multiplied(*layer.inputs)

    return graph if target.tf32 or (new := split(graph)) is graph else _with_tables_held(new)


def _with_tables_held(graph: Graph) -> Graph:
    """Else the sums are written out for each use of what a top-k picks, and compile for minutes."""
    gathers = (node for node in graph.layers if isinstance(node.op, Gather | IndexSelect))
    picks = {node for node in gathers if graph.varying.issuperset(map(node_of, node.inputs))}
    return read_from_memory(graph, picks)


def _filtered(op: Filter, x: Tensor) -> Tensor:
    def product(x: Tensor, weight: Any) -> Tensor:
        return apply(op.with_arguments(weight=weight, bias=None), x)

    weight = np.asarray(op.weight, np.float32)
    outputs = op.output_axis
    if weight.size // weight.shape[outputs] <= _SHORT_SUM:
        y = unfused_sum(_in_three(product, x, weight))
    else:
        others = tuple(axis for axis in range(weight.ndim) if axis != outputs)
        peaks = abs(x).amax(range(1, x.ndim), True), abs(weight).max(others, keepdims=True)
        y = unfused_sum(_in_six(product, x, weight, peaks))
    return y if op.bias is None else y + op.bias.reshape(-1, *[1] * op.spatial)


def _multiplied(x: Tensor, y: Tensor) -> Tensor:
    if isinstance(terms := x.shape[-1], int) and terms <= _SHORT_SUM:
        return unfused_sum(_in_three(ops.matmul, x, y))
    return unfused_sum(_in_six(ops.matmul, x, y, (abs(x).amax(-1, True), abs(y).amax(-2, True))))


def _in_three(product: Callable[..., Tensor], x: Tensor, y: Any) -> list[Tensor]:
    x_high, y_high = _high_bits(x), _high_bits(y)
    return [product(x - x_high, y), product(x_high, y - y_high), product(x_high, y_high)]


def _in_six(
    product: Callable[..., Tensor], x: Tensor, y: Any, peaks: tuple[Any, Any]
) -> list[Tensor]:
    x_coarse, y_coarse = map(_on_grid, (x, y), peaks)
    y_high = _high_bits(y_fine := y - y_coarse)
    rest = [product(x_coarse, y_fine - y_high), product(x_coarse, y_high)]
    return [*rest, *_in_three(product, x - x_coarse, y), product(x_coarse, y_coarse)]


def _high_bits(x: Any) -> Any:
    """The first 11 bits of each number, by Veltkamp's splitting."""
    scaled = _rounded(x * (2**13 + 1))
    return scaled - _rounded(scaled - x)


def _on_grid(x: Any, peak: Any) -> Any:
    """`x` in steps of about `peak / 256`."""
    return _rounded(x + peak * 2**16) - peak * 2**16


def _rounded(x: Any) -> Any:
    """`x`, but out of reach of a compiler that would fuse the operations before and after it."""
    return ops.maximum(x, -3e38) if isinstance(x, Tensor) else x
