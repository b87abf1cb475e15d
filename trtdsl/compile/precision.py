"""Which floating-point type each layer computes in."""

from collections.abc import Collection

import numpy as np

from trtdsl.graph.editing import set_precision
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import FLOATS, PRECISIONS, DType, Precision
from trtdsl.graph.tensor import Node, node_of
from trtdsl.ops.constants import Constant

_FP16 = np.finfo(np.float16)


def working_type(node: Node, precision: Precision) -> DType:
    """The type in which the layer holds its float32 data."""
    dtype = PRECISIONS[node.precision or precision]
    if node.op.needs_fp32 or (dtype == "float16" and _reads_extreme_constant(node)):
        return "float32"
    return dtype


def in_fp32(graph: Graph, names: Collection[str]) -> Graph:
    if not names:
        return graph
    wanted = set(names)
    return set_precision(graph, [node for node in graph.layers if node.name in wanted], "fp32")


def _reads_extreme_constant(node: Node) -> bool:
    """Whether a constant input would turn into infinity or, if it is one number, into zero."""
    for x in node.inputs:
        if isinstance(op := node_of(x).op, Constant) and x.dtype in FLOATS:
            sizes = np.abs(op.value.astype(np.float64))
            if (np.isfinite(sizes) & (sizes > _FP16.max)).any():
                return True
            if sizes.size == 1 and 0 < sizes.item() < _FP16.smallest_normal:
                return True
    return False
