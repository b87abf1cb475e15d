"""A workaround for a TensorRT-RTX fault: a build fails where it fuses a grid sample twice over.

That takes a result that is read on two paths. A gather that copies it isn't fused.
"""

from trtdsl.graph.scope import scope
from trtdsl.ops.warping import GridSample
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.workarounds.fusion import unfused


@rule(Pattern(GridSample))
def unfuse_grid_samples(layer: Match[GridSample]) -> Replacement:
    (y,) = layer.with_op(layer.op)
    with scope(precision="fp32"):  # as the sample itself is
        return unfused(y)
