"""A pyramid's lateral 1×1 convolution is folded into the convolution that reads the sum.

conv(lateral(x) + up(y)) is then one convolution of the narrow x, and one of up(y).
"""

import numpy as np

from trtdsl.graph.apply import apply
from trtdsl.graph.op import Op
from trtdsl.ops.constants import constant
from trtdsl.ops.convolution import Conv
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed.conv_before_upsampling import small_form
from trtdsl.passes.speed.packing import is_plain_conv


def _only_widens(op: Op) -> bool:
    if not is_plain_conv(op) or max(*op.reach, *op.stride) > 1 or np.any(op.margins):
        return False
    return bool(len(op.weight) >= 2 * op.weight.shape[1])


@rule(
    Pattern(
        is_plain_conv, Pattern("add", Pattern(_only_widens), Pattern(Interpolate), commutes=True)
    )
)
def folded_laterals(
    conv: Match[Conv], _: Match[Op], lateral: Match[Conv], up: Match[Interpolate]
) -> Replacement:
    small = small_form(up.node.outputs[0])
    if (
        conv.op.stride[0] > 1
        or max(conv.op.reach) == 1
        or small is None
        or lateral.shape != up.shape
    ):
        return None
    if lateral.op.bias is not None:  # added to y, it meets the same zero padding
        small = small + constant(lateral.op.bias[:, None, None], small.dtype)
    above = apply(conv.op.with_arguments(bias=None), apply(up.op, small))
    return apply(_composed(conv.op, lateral.op), lateral.x) + above


def _composed(op: Conv, lateral: Conv) -> Conv:
    weight = np.tensordot(op.weight.astype(np.float64), lateral.weight[..., 0, 0], (1, 0))
    return op.with_arguments(weight=np.moveaxis(weight, 3, 1).astype(np.float32))
