"""Functions of single elements that look at infinities, NaN or signs."""

import math

from trtdsl.graph.apply import check_tensors, operator
from trtdsl.graph.scope import scope
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import elementwise as e
from trtdsl.ops.promotion import Operand, promote

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
}


@operator
def isnan(x: Tensor) -> Tensor:
    check_tensors(x)
    return e.ne(x, x)


@operator
def isinf(x: Tensor) -> Tensor:
    (x,) = promote(x, least="float32")
    return e.eq(abs(x), math.inf)


def signbit(x: Tensor) -> Tensor:
    """-0 counts."""
    with scope(precision="fp32"):
        return (x < 0) | (1 / x < 0)


@operator
def nan_to_num(
    x: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """By default an infinity becomes FP32's largest number, which a layer in FP16 can't hold."""
    check_tensors(x)
    if x.dtype not in FLOATS:
        return x
    most = _LARGEST[x.dtype]
    y = e.where(isnan(x), nan or 0.0, x)
    with scope(precision="fp32"):
        y = e.where(e.eq(x, math.inf), most if posinf is None else posinf, y)
        return e.where(e.eq(x, -math.inf), -most if neginf is None else neginf, y)


@operator
def atan2(x: Operand, other: Operand) -> Tensor:
    y, x = promote(x, other, least="float32")
    with scope(precision="fp32"):
        is_left, is_below = signbit(x), signbit(y)
        y, x = abs(y), abs(x)
        is_steep = y > x
        # The smaller over the larger: a zero's sign, which TensorRT 8 can keep, then doesn't count.
        angle = e.atan(e.where(e.eq(x, y), e.sign(y), e.where(is_steep, x / y, y / x)))
        angle = e.where(is_steep, math.pi / 2 - angle, angle)
        angle = e.where(is_left, math.pi - angle, angle)
        return e.where(is_below, -angle, angle)
