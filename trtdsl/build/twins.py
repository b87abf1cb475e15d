"""Finding the grouped convolutions that TensorRT-RTX can mix up.

When it compiles kernels for one run-time shape, it may give one of them the other's filter size.
That happens by chance, at each shape and each load, so verifying an engine can't rule it out.
"""

from trtdsl.graph.graph import Graph
from trtdsl.graph.size import all_fixed
from trtdsl.ops.convolution import Filter


def has_twins(graph: Graph) -> bool:
    """Whether two of run-time size have as many groups as each other, but are not alike."""
    forms = {
        (op.groups, op.kind, op.weight.shape, op.stride, op.dilation)
        for node in graph.layers
        if isinstance(op := node.op, Filter) and op.groups > 1
        if not all_fixed(node.specs[0].shape)
    }
    return len({groups for groups, *_ in forms}) < len(forms)
