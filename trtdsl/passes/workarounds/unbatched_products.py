"""A workaround for a TensorRT-RTX fault with matrix products that have no batch axis.

One can be run with the width of another of the same height and depth, be that another layer or an
earlier call of its own. The sizes alone decide it, and about one pair of near widths in 300 is hit.
A batch axis of 1 tells them apart, but the reshape after it keeps a bias out of the kernel. So a
product of fixed sizes, which the check does see, stays as it is unless speed comes second.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.products import MatMul
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.target import Target


def batch_all_products(graph: Graph, target: Target) -> Graph:
    @rule(Pattern(MatMul))
    def batch(layer: Match[MatMul]) -> Replacement:
        x, y = layer.inputs
        if all_fixed((*x.shape, *y.shape)) and target.tf32 and not target.is_cautious:
            return None
        if _has_a_batch(x, y):
            return None
        rows = x.reshape(1, product(x.shape[:-1]), x.shape[-1])
        return (rows @ y.reshape(1, *y.shape[-2:])).reshape(layer.shape)

    return batch(graph)


def _has_a_batch(x: Tensor, y: Tensor) -> bool:
    """TensorRT takes a batch that only `x` has for more rows."""
    is_batch_of_one = max(x.ndim, y.ndim) > 2 and product(x.shape[:-2]) == 1
    return is_batch_of_one or product(y.shape[:-2]) != 1
