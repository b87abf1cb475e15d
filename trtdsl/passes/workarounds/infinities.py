"""A workaround for a TensorRT 8.6 fault: an infinite constant is finite in a fused kernel.

So `x == inf` is false throughout. An infinity that the engine works out is kept.
"""

import numpy as np

from trtdsl import ops
from trtdsl.graph.spec import FLOATS
from trtdsl.ops.constants import Constant
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(Constant))
def compute_infinities(constant: Match[Constant]) -> Replacement:
    value, dtype = constant.op.value, constant.op.dtype
    if dtype not in FLOATS or not value.size or np.isfinite(value).any():
        return None
    return ops.constant(np.nan_to_num(np.sign(value)), dtype) / 0.0
