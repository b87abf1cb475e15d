"""A workaround for a TensorRT 8.6 fault: a lone infinite constant is finite in a fused kernel.

So `x == inf` is false throughout. An infinity that is read from an array is kept. A division by 0
isn't enough before a `where`.
"""

import numpy as np

from trtdsl import ops
from trtdsl.graph.spec import FLOATS
from trtdsl.ops.constants import Constant
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Constant))
def gather_infinities(constant: Match[Constant]) -> Replacement:
    value, dtype = constant.op.value, constant.op.dtype
    if dtype not in FLOATS or not value.size or np.isfinite(value).any():
        return None
    array, places = ops.constant(np.append(0, value), dtype), np.arange(value.size) + 1
    return ops.index_select(array, 0, ops.constant(places)).reshape(value.shape)
