"""Folding BatchNorm into the layer before it, in double precision, so weights are rounded once."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import redo, rewrite
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.convolution import Conv, ConvTranspose
from trtdsl.ops.normalisation import BatchNorm
from trtdsl.ops.products import Linear


def fold_batch_norm(graph: Graph) -> Graph:
    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, BatchNorm) and graph.uses[node.inputs[0]] == 1:
            before = node_of(inputs[0])
            op = before.op
            if (
                isinstance(op, Conv | ConvTranspose | Linear)
                and (inputs[0].ndim == 2 or not isinstance(op, Linear))
                and not getattr(op, "int8", False)
                and node.precision in (None, before.precision)
            ):
                return redo(before, before.inputs, op=_folded(op, node.op))
        return redo(node, inputs)

    return rewrite(graph, visit)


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
