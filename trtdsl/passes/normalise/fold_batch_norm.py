"""Folding BatchNorm into the layer before it, in double precision, so weights are rounded once."""

import dataclasses

import numpy as np

from trtdsl.ops.convolution import Conv, ConvTranspose
from trtdsl.ops.normalisation import BatchNorm
from trtdsl.ops.products import Linear
from trtdsl.passes.match import Match, Pattern, Replacement, rule


@rule(Pattern(BatchNorm, Pattern(Conv | ConvTranspose | Linear)))
def fold_batch_norm(
    norm: Match[BatchNorm], before: Match[Conv | ConvTranspose | Linear]
) -> Replacement:
    if (isinstance(before.op, Linear) and len(norm.shape) != 2) or getattr(
        before.op, "int8", False
    ):
        return None
    return before.with_op(_folded(before.op, norm.op))


def _folded(op: Conv | ConvTranspose | Linear, norm: BatchNorm) -> Conv | ConvTranspose | Linear:
    scale, shift = norm.scale_and_shift()
    if isinstance(op, ConvTranspose):  # its weight is (inputs, outputs of one group, ...)
        grouped = op.weight.reshape(op.groups, -1, *op.weight.shape[1:])
        factors = scale.reshape(op.groups, 1, -1, *[1] * op.spatial)
    else:
        grouped, factors = op.weight, scale.reshape(-1, *[1] * (op.weight.ndim - 1))
    weight = (grouped.astype(np.float64) * factors).reshape(op.weight.shape)
    bias = shift if op.bias is None else op.bias.astype(np.float64) * scale + shift
    return dataclasses.replace(op, weight=weight.astype(np.float32), bias=bias.astype(np.float32))
