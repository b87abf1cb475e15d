"""With run-time sizes, a group norm is kept apart from the bilinear resize that follows it.

TensorRT-RTX would fuse the two into one slow kernel. A convolution that copies its input parts
them, and its dilation keeps it from becoming a matrix product.
"""

import numpy as np

from trtdsl import ops
from trtdsl.graph.apply import apply
from trtdsl.graph.size import all_fixed
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.ops.activation import Activation
from trtdsl.ops.elementwise import Binary
from trtdsl.ops.normalisation import GroupNorm
from trtdsl.ops.torch_resize import Interpolate
from trtdsl.passes.match import Match, Pattern, Replacement, rule

_MOST_STEPS = 6
_MOST_CHANNELS = 256
"""The copy's arithmetic goes with their square."""


@rule(Pattern(Interpolate))
def unfused_norms(resize: Match[Interpolate]) -> Replacement:
    x, channels = resize.x, resize.x.shape[1]
    is_slow = resize.op.mode == "bilinear" and not all_fixed(x.shape[2:]) and _follows_norm(x)
    if not is_slow or not isinstance(channels, int) or channels > _MOST_CHANNELS:
        return None
    identity = np.eye(channels, dtype=np.float32)[:, :, None, None]
    return apply(resize.op, ops.conv2d(x, identity, dilation=2))


def _follows_norm(x: Tensor, steps: int = _MOST_STEPS) -> bool:
    node = node_of(x)
    if steps and isinstance(node.op, Activation | Binary):
        return any(_follows_norm(each, steps - 1) for each in node.inputs)
    return isinstance(node.op, GroupNorm)
