"""A workaround for a TensorRT-RTX fault: a result can be left unwritten.

It is one which a fused kernel also goes on from, or an output that turns out to be another one. So
what leaves a kernel becomes a copy, by a gather, that nothing else reads. Only a network whose plan
shows the fault needs this.
"""

from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import in_place_of, redo, replay
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.activation import Activation
from trtdsl.ops.elementwise import Binary, Unary, Where
from trtdsl.ops.promotion import Cast
from trtdsl.passes.workarounds.fusion import is_fusible, unfused


def copy_inner_results(graph: Graph) -> Graph:
    def copied(old: Tensor, new: Tensor) -> Tensor:
        if not ((node := node_of(old)).inputs and old.ndim):
            return new
        with in_place_of(node), scope(precision="fp32" if node.op.needs_fp32 else None):
            return unfused(new)

    def handed_on(old: Tensor, new: Tensor) -> Tensor:
        return copied(old, new) if graph.uses[old] > 1 and is_fusible(node_of(old)) else new

    def visit(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not isinstance(node.op, Activation | Binary | Cast | Unary | Where):
            inputs = list(map(handed_on, node.inputs, inputs))
        return redo(node, inputs)

    new = replay(graph, visit)
    return Graph.of(
        {name: new[x] for name, x in graph.inputs.items()},
        {name: copied(x, new[x]) for name, x in graph.outputs.items()},
    )
