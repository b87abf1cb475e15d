"""Sinking transposes past the layers that work in any order of axes, until they cancel.

A channels-last model has a transpose on each side of each convolution. Afterwards it has one at
each port, and is channels-first in between.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trtdsl.graph.apply import make_node
from trtdsl.graph.graph import Graph, Input
from trtdsl.graph.op import Op
from trtdsl.graph.replay import redo
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.arguments import as_array
from trtdsl.ops.constants import Constant
from trtdsl.ops.convolution import Filter
from trtdsl.ops.indexing import IndexSelect, Slice
from trtdsl.ops.joining import Cat
from trtdsl.ops.padding import Pad
from trtdsl.ops.shape import Permute, Reshape
from trtdsl.passes.normalise.axis_orders import (
    POINTWISE,
    Order,
    arranged,
    inverse,
    moves_values,
    reordered,
)


def sink_transposes(graph: Graph) -> Graph:
    """The same graph, unless that leaves fewer transposes, or as many with more at the ports."""
    if not any(isinstance(node.op, Permute) for node in graph.layers):
        return graph
    sunk = _Sinking(graph).run()
    return sunk if _cost(sunk) < _cost(graph) else graph


def is_channels_last(graph: Graph) -> bool:
    """Whether a convolution reads a transpose. Those of attention are left for TensorRT to fuse."""
    filters = (node for node in graph.layers if isinstance(node.op, Filter))
    return any(isinstance(node_of(node.inputs[0]).op, Permute) for node in filters)


def _cost(graph: Graph) -> tuple[int, int]:
    outputs = set(graph.outputs.values())
    are_inner = [
        not isinstance(node_of(node.inputs[0]).op, Input) and node.outputs[0] not in outputs
        for node in graph.layers
        if isinstance(node.op, Permute) and node in graph.varying
    ]
    return len(are_inner), sum(are_inner)


def _dims(op: Permute) -> Order:
    return tuple(dim % len(op.dims) for dim in op.dims)


def _plain(x: Tensor) -> Order:
    return tuple(range(x.ndim))


class _Held(NamedTuple):
    """`tensor` of the new graph is one of the old after `permute(order)`."""

    tensor: Tensor
    order: Order


class _Sinking:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._varying = graph, graph.varying | set(map(node_of, graph.inputs.values()))
        self._held = {x: _Held(x, _plain(x)) for x in graph.inputs.values()}
        self._made: dict[tuple[object, ...], Tensor] = {}
        self._ahead = self._orders_ahead()

    def run(self) -> Graph:
        for node in self._graph.layers:
            self._held.update(zip(node.outputs, self._visit(node), strict=True))
        outputs = self._graph.outputs.items()
        return Graph.of(
            self._graph.inputs, {name: self._in_order(x, _plain(x), None) for name, x in outputs}
        )

    def _visit(self, node: Node) -> Sequence[_Held]:
        if isinstance(node.op, Permute) and self._may_go(node):
            tensor, order = self._held[node.inputs[0]]
            return [_Held(tensor, arranged(inverse(_dims(node.op)), order))]
        data = node.inputs[:1] if isinstance(node.op, IndexSelect) else node.inputs
        if (wanted := self._order_for(node, data)) and (change := reordered(node, wanted)):
            inputs = [self._in_order(x, wanted, node) for x in data]
            inputs += [self._in_order(x, _plain(x), node) for x in node.inputs[len(data) :]]
            return [_Held(y, change[1]) for y in redo(node, inputs, op=change[0])]
        inputs = [self._in_order(x, _plain(x), node) for x in node.inputs]
        return [_Held(y, _plain(y)) for y in redo(node, inputs)]

    def _may_go(self, permute: Node) -> bool:
        """One whose precision was set goes only with a neighbour that keeps that precision."""
        return permute.precision in (None, node_of(permute.inputs[0]).precision)

    def _order_for(self, node: Node, data: Sequence[Tensor]) -> Order | None:
        """One that an input is held in, and that costs the others no transpose of their own."""
        rank = max((x.ndim for x in data), default=0)
        longest = sorted(data, key=lambda x: -sum(size != 1 for size in x.shape))
        orders = [self._held[x].order for x in longest if x.ndim == rank]
        sources = [node_of(self._held[x].tensor) for x in data if node_of(x) in self._varying]
        if node in self._ahead and all(isinstance(each.op, Input) for each in sources):
            orders = [self._ahead[node]] if sources else []  # so a transpose stays at the input
        for order in orders:
            if order != tuple(range(rank)) and all(self._is_free(x, order) for x in data):
                return order
        return None

    def _is_free(self, x: Tensor, order: Order) -> bool:
        extra, held = len(order) - x.ndim, self._held[x]
        if node_of(x) not in self._varying or isinstance(node_of(held.tensor).op, Input):
            return True
        dims = tuple(held.order.index(axis - extra) for axis in order if axis >= extra)
        return not moves_values(held.tensor.shape, dims)

    def _orders_ahead(self) -> dict[Node, Order]:
        """The order that a result is wanted in, past any transposes, scaling and padding."""
        ahead: dict[Node, Order] = {}
        for node in reversed(self._graph.layers):
            order = ahead.get(node, _plain(node.outputs[0]))
            order = arranged(_dims(node.op), order) if isinstance(node.op, Permute) else order
            for x in node.inputs:
                passes = isinstance(node_of(x).op, POINTWISE | Pad | Cat | Slice | Permute)
                if passes and all(each.dtype in FLOATS for each in node_of(x).inputs):
                    ahead[node_of(x)] = order if x.ndim == len(order) else _plain(x)
        return ahead

    def _in_order(self, x: Tensor, order: Order, reader: Node | None) -> Tensor:
        """`x` held in `order`, with leading axes of 1 if that has more, as in broadcasting."""
        (tensor, held), maker = self._held[x], node_of(x)
        if not x.ndim:
            return tensor
        extra = len(order) - x.ndim
        held = (*range(extra), *(axis + extra for axis in held))
        dims, shape = arranged(inverse(held), order), (1,) * extra + tensor.shape
        source = node_of(tensor)
        # The new layer must not round what was exact, or finer than the engine's precision.
        decides = reader if reader and not source.inputs else maker
        precision = decides.precision or ("fp32" if decides.op.needs_fp32 else None)

        def layer(op: Op, *inputs: Tensor) -> Tensor:
            is_own = isinstance(op, type(maker.op))
            name = maker.name if is_own else f"{maker.name}.{op.kind}"
            return make_node(op, inputs, name, precision, maker.source).outputs[0]

        if (key := (tensor, dims, precision)) in self._made:
            return self._made[key]
        if not moves_values(shape, dims):
            wanted = arranged(shape, dims)
            tensor = tensor if tensor.shape == wanted else layer(Reshape(wanted), tensor)
        elif isinstance(source.op, Constant):
            value = as_array(source.op.value.reshape(shape).transpose(dims), "value")  # type: ignore[arg-type]
            (tensor,) = redo(source, (), op=source.op.with_arguments(value=value))
        else:
            tensor = layer(Permute(dims), layer(Reshape(shape), tensor) if extra else tensor)
        return self._made.setdefault(key, tensor)
