"""A workaround for a TensorRT-RTX fault: a build fails where it fuses a grid sample twice over.

That takes a result that is read on two paths. A gather that copies it isn't fused.
"""

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.ops.warping import GridSample
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(GridSample))
def unfuse_grid_samples(layer: Match[GridSample]) -> Replacement:
    (y,) = layer.with_op(layer.op)
    with scope(precision="fp32"):  # as the sample itself is
        return ops.index_select(y, 1, ops.arange(y.shape[1]))
