"""A workaround for a TensorRT-RTX fault with a wide 1×1 convolution, which it makes a product.

It flattens the map for that, and for the arithmetic that follows. A constant row or column there
is not broadcast first, and so is misread.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Shape
from trtdsl.ops.convolution import Conv
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.wide_pointwise import becomes_a_product, kept_a_convolution
from trtdsl.passes.workarounds.fusion import before_broadcasts


def avoid_flattened_broadcasts(graph: Graph) -> Graph:
    at_risk = before_broadcasts(graph, _is_row_or_column, shared=True)

    @rule(Pattern(becomes_a_product))
    def keep(conv: Match[Conv]) -> Replacement:
        return kept_a_convolution(conv) if conv.node in at_risk else None

    return keep(graph)


def _is_row_or_column(part: Shape, whole: Shape) -> bool:
    return len(whole) == 4 and part[2:] not in (whole[2:], (1, 1))
