"""A workaround for a TensorRT-RTX fault: a build fails where it fuses a grid sample twice over.

That takes a result that is read on two paths, or a map that another layer reads in FP32 too.
A gather that copies it isn't fused.
"""

from collections import Counter

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.shape import Reshape
from trtdsl.ops.warping import GridSample
from trtdsl.passes.match import Match, Pattern, Replacement, rule, source_of
from trtdsl.passes.workarounds.fusion import unfused


def unfuse_grid_samples(graph: Graph) -> Graph:
    wide = [node for node in graph.layers if node.precision == "fp32" or node.op.needs_fp32]
    readers = Counter(_before_reshapes(x) for node in wide for x in node.inputs)
    exacting = [node for node in graph.layers if node.precision or node.op.needs_fp32]
    unrounded = {*graph.outputs.values(), *(x for node in exacting for x in node.inputs)}

    @rule(Pattern(GridSample))
    def unfuse(layer: Match[GridSample]) -> Replacement:
        x, grid = layer.inputs
        with scope(precision="fp32"):  # as the sample itself is
            x = unfused(x) if readers[_before_reshapes(layer.node.inputs[0])] > 1 else x
        (y,) = redo(layer.node, [x, grid])
        with scope(precision="fp32" if layer.node.outputs[0] in unrounded else None):
            return unfused(y)

    return unfuse(graph)


def _before_reshapes(x: Tensor) -> Tensor:
    return source_of(x, lambda node: isinstance(node.op, Reshape))
