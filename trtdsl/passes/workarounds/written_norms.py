"""Workarounds for two faults of TensorRT 8.6's norm layer. Both write it out in plain layers."""

from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, LayerNorm, written_out
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(InstanceNorm | GroupNorm))
def write_out_volume_norms(norm: Match[InstanceNorm | GroupNorm]) -> Replacement:
    """That of a volume takes minutes to compile, where the volume's sizes vary."""
    x = norm.x
    return None if x.ndim != 5 or all_fixed(x.shape[2:]) else _by_axes(norm.op, x)


@rule(Pattern(InstanceNorm | GroupNorm | LayerNorm))
def write_out_norms(norm: Match[InstanceNorm | GroupNorm | LayerNorm]) -> Replacement:
    """One that is held in FP32 doesn't compile with FP16 input, and a large fused region gets that.

    This form is slower, so it is for a build that has failed. A norm that isn't held compiles too,
    but overflows on input that needs FP32.
    """
    return _by_axes(norm.op, norm.x)


def _by_axes(op: InstanceNorm | GroupNorm | LayerNorm, x: Tensor) -> Tensor:
    kept = x.ndim - len(op.normalized_shape) if isinstance(op, LayerNorm) else 2
    view = (x.shape[0], op.num_groups, -1, *x.shape[3:]) if isinstance(op, GroupNorm) else None
    return written_out(op, x, tuple(range(kept, x.ndim)), view)
