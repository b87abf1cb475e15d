"""A workaround for a TensorRT 8.6 fault: its norm of a volume takes minutes to compile.

That is where the volume's sizes vary. The norm is then written out, in layers that compile quickly.
"""

from trtdsl.graph.scope import scope
from trtdsl.graph.size import all_fixed
from trtdsl.ops.normalisation import GroupNorm, InstanceNorm, standardised
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(InstanceNorm | GroupNorm))
def write_out_volume_norms(norm: Match[InstanceNorm | GroupNorm]) -> Replacement:
    op, x = norm.op, norm.x
    if x.ndim != 5 or all_fixed(x.shape[2:]):
        return None
    scale, shift = op.affine((int(x.shape[1]), 1, 1, 1))
    with scope(precision="fp32"):
        wide = x.to("float32")
        if isinstance(op, GroupNorm):
            groups = wide.reshape(x.shape[0], op.num_groups, -1, *x.shape[3:])
            y = standardised(groups, (2, 3, 4), op.eps).reshape(x.shape)
        else:
            y = standardised(wide, (2, 3, 4), op.eps)
        return (y * scale + shift).to(x.dtype)
