"""Group norm reads and writes the engine's own type. TensorRT-RTX keeps its sums in FP32 anyway."""

from dataclasses import dataclass

from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import node_of
from trtdsl.ops.normalisation import GroupNorm
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@dataclass(frozen=True, eq=False)
class _UncastGroupNorm(GroupNorm):
    @property
    def needs_fp32(self) -> bool:
        return False


@rule(Pattern(GroupNorm))
def uncast_group_norm(norm: Match[GroupNorm]) -> Replacement:
    """Only at fixed sizes: with a RetinaNet's run-time sizes, TensorRT-RTX's builder crashes."""
    before = node_of(norm.x)
    may_be_wider = before.precision or before.op.needs_fp32 or not before.inputs
    if may_be_wider or not all_fixed(norm.shape):
        return None
    return norm.with_op(_UncastGroupNorm(**norm.op.arguments))
