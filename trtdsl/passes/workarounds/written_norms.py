"""Workarounds for two faults of TensorRT 8.6's norm layer. Both write it out in plain layers."""

from trtdsl.graph.scope import scope
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, LayerNorm, standardised
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(InstanceNorm | GroupNorm))
def write_out_volume_norms(norm: Match[InstanceNorm | GroupNorm]) -> Replacement:
    """That of a volume takes minutes to compile, where the volume's sizes vary."""
    x = norm.x
    return None if x.ndim != 5 or all_fixed(x.shape[2:]) else _written_out(norm.op, x)


@rule(Pattern(InstanceNorm | GroupNorm | LayerNorm))
def write_out_norms(norm: Match[InstanceNorm | GroupNorm | LayerNorm]) -> Replacement:
    """One that is held in FP32 doesn't compile with FP16 input, and a large fused region gets that.

    This form is slower, so it is for a build that has failed. A norm that isn't held compiles too,
    but overflows on input that needs FP32.
    """
    return _written_out(norm.op, norm.x)


def _written_out(op: InstanceNorm | GroupNorm | LayerNorm, x: Tensor) -> Tensor:
    if isinstance(op, LayerNorm):
        kept, weighted = x.ndim - len(op.normalized_shape), op.normalized_shape
    else:
        kept, weighted = 2, (int(x.shape[1]),) + (1,) * (x.ndim - 2)
    scale, shift = op.affine(weighted)
    dims = tuple(range(kept, x.ndim))
    with scope(precision="fp32"):
        wide = x.to("float32")
        if isinstance(op, GroupNorm):
            groups = wide.reshape(x.shape[0], op.num_groups, -1, *x.shape[3:])
            y = standardised(groups, dims, op.eps).reshape(x.shape)
        else:
            y = standardised(wide, dims, op.eps)
        return (y * scale + shift).to(x.dtype)
