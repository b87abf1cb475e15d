"""A workaround for a TensorRT-RTX fault: a build can fail where it fuses attention of odd sizes.

That takes heads of one channel or, with no axis for the heads, of no multiple of 8.
"""

from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo
from trtdsl.ops.activation import Softmax
from trtdsl.ops.constants import Constant
from trtdsl.ops.products import MatMul
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.workarounds.fusion import unfused


def _varies(op: Op) -> bool:
    return not isinstance(op, Constant)


@rule(Pattern(MatMul, Pattern(Softmax), Pattern(_varies, shared=True)))
def unfuse_odd_attention(product: Match[MatMul], *_: Match[Op]) -> Replacement:
    (weights, values), width = product.inputs, product.shape[-1]
    if width == 1:
        return (unfused(weights) * values.transpose(-2, -1)).sum(-1, keepdim=True)
    is_odd = weights.ndim == 3 and width % 8 != 0
    return redo(product.node, [unfused(weights), values]) if is_odd else None
