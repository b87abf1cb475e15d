"""Matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Size, product
from trtdsl.graph.spec import Spec, show
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.activation import softmax
from trtdsl.ops.arguments import (
    ArrayLike,
    as_array,
    check_float,
    check_vector,
    fixed,
    like,
    optional_array,
)
from trtdsl.ops.constants import arange, constant
from trtdsl.ops.elementwise import where
from trtdsl.ops.promotion import Operand, broadcast, is_computed, promote, same_rank, same_type
from trtdsl.optional import F, torch


@dataclass(frozen=True, eq=False)
class MatMul(Op, tag="matmul"):
    def infer(self, x: Spec, y: Spec) -> Spec:
        check_float(x)
        require(x.ndim >= 2 and y.ndim >= 2, "Both inputs need at least one dimension.")
        problem = f"The shapes {show(x.shape)} and {show(y.shape)} differ in their inner size."
        require_equal(x.shape[-1], y.shape[-2], problem)
        batch = broadcast(x.shape[:-2], y.shape[:-2])
        return Spec((*batch, x.shape[-2], y.shape[-1]), same_type(x, y))

    def lower(self, b: Lowering, x: ITensor, y: ITensor) -> ITensor:
        (x, y), as_it_is = same_rank(b, x, y), b.trt.MatrixOperation.NONE
        return b.net.add_matrix_multiply(x, as_it_is, y, as_it_is).get_output(0)

    def reference(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x @ y

    def flops(self, inputs: Sequence[Spec], output: Spec) -> Size:
        return 2 * product(output.shape) * inputs[0].shape[-1]


@dataclass(frozen=True, eq=False)
class Linear(Op, tag="linear"):
    weight: Array
    bias: Array | None

    def infer(self, x: Spec) -> Spec:
        check_float(x)
        require(self.weight.ndim == 2 and x.ndim, "The weight must be (outputs, inputs).")
        outputs, inputs = self.weight.shape
        check_vector("bias", self.bias, outputs)
        require_equal(x.shape[-1], inputs, f"The weight takes a last dimension of {inputs}.")
        return Spec((*x.shape[:-1], outputs), x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        y = x @ constant(self.weight.T, x.dtype)
        return y if self.bias is None else y + constant(self.bias, x.dtype)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, like(self.weight, x), like(self.bias, x))

    def flops(self, inputs: Sequence[Spec], output: Spec) -> Size:
        return 2 * product(output.shape) * inputs[0].shape[-1]


@operator
def matmul(x: Operand, other: Operand) -> Tensor:
    left, right = promote(x, other)
    if right.ndim == 1:
        return matmul(left, right.unsqueeze(1)).squeeze(-1)
    if left.ndim == 1:
        return matmul(left.unsqueeze(0), right).squeeze(-2)
    return apply(MatMul(), left, right)


@operator
def linear(x: Tensor, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    if is_computed(weight, bias) or np.ndim(weight) == 1:
        y = matmul(x, promote(weight)[0].transpose(0, -1))
        return y if bias is None else y + bias
    return apply(Linear(as_array(weight, "weight"), optional_array(bias, "bias")), x)


@operator
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention, as the products and softmax that TensorRT fuses. A row must not be all masked."""
    check_tensors(query, key, value)
    require(dropout_p == 0, "An engine only does inference, so dropout_p must be 0.")
    require(attn_mask is None or not is_causal, "Give attn_mask or is_causal, not both.")
    require(query.ndim >= 2 + enable_gqa, "The query has too few dimensions.")
    if enable_gqa:
        key, value = (_share_heads(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = fixed(query.shape[-1], "Without scale, the size of a head") ** -0.5
    scores = (query * scale) @ key.transpose(-2, -1)  # scaled first, so that FP16 doesn't overflow
    if is_causal:
        attn_mask = arange(query.shape[-2])[:, None] >= arange(key.shape[-2])
    if attn_mask is not None:
        (mask,) = promote(attn_mask)
        scores = where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + mask
    return softmax(scores, -1) @ value


def _share_heads(x: Tensor, heads: Size) -> Tensor:
    *batch, groups, length, width = x.shape
    return x.unsqueeze(-3).expand(*batch, groups, heads // groups, length, width).flatten(-4, -3)
