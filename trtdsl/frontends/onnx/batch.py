"""Freeing a file of the batch size that its exporter wrote into its constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.errors import TrtDslError
from trtdsl.frontends.onnx.sizes import sizes_of
from trtdsl.frontends.onnx.values import items, tensor
from trtdsl.graph.conditions import require
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Shape, Size, product, substitute, variable, variables
from trtdsl.graph.tensor import Node, Tensor
from trtdsl.ops.shape import Reshape

_REMEDY = "Leave out free_batch, or export the model with a dynamic batch."


@dataclass(frozen=True)
class FreeBatch:
    name: str
    size: int
    """The one in the file."""

    def loosened(self, kind: str, inputs: list[Any], attributes: Mapping[str, Any]) -> list[Any]:
        """A node's inputs, with the named batch where they have the file's."""
        varying = [x for x in inputs if isinstance(x, Tensor) and self._axes(x.shape)]
        if not varying:
            return inputs
        x = varying[0]
        if kind == "Reshape" and x is inputs[0]:
            return [x, self._target(x, items(inputs[1], "shape"))]
        if kind == "Resize" and len(inputs) == 4 and inputs[3] is not None and inputs[3].shape[0]:
            sizes = items(inputs[3], "sizes")
            for index, dim in enumerate(attributes.get("axes", range(x.ndim))):
                is_kept = sizes[index] == self._as_filed(x.shape[dim])
                sizes[index] = x.shape[dim] if is_kept else sizes[index]
            return [*inputs[:3], sizes_of(sizes, np.int64)]
        if kind == "Expand" and len(sizes := items(inputs[1], "shape")) == x.ndim:
            sizes[0] = x.shape[0] if sizes[0] == self._as_filed(x.shape[0]) else sizes[0]
            return [x, sizes_of(sizes, np.int64)]
        if kind == "Concat" and attributes["axis"] % x.ndim:
            return [self._for_each_item(part, x.shape[0]) for part in inputs]
        return inputs

    def _varies(self, size: Size) -> bool:
        return self.name in variables(size)

    def _axes(self, shape: Shape) -> list[int]:
        return [dim for dim, size in enumerate(shape) if self._varies(size)]

    def _outer(self, shape: Shape) -> Size:
        """The number of elements on the axes before the batch."""
        return product(shape[: self._axes(shape)[0]])

    def _as_filed(self, size: Size) -> Any:
        return substitute(size, {self.name: self.size})

    def _target(self, x: Tensor, shape: list[Any]) -> Any:
        """With the batch outermost, each item stays whole if the first size is a multiple of it."""
        if not any(map(self._varies, shape)) and shape[:1] not in ([0], [-1]):
            require(
                self._outer(x.shape) == 1 and shape and shape[0] % self.size == 0,
                f"Its shape doesn't tell where the batch goes. {_REMEDY}",
            )
            shape[0] = shape[0] // self.size * variable(self.name)
        return sizes_of(shape, np.int64)

    def _for_each_item(self, part: Any, batch: Size) -> Any:
        """Such as a class token, which the exporter repeated for its batch."""
        if part.shape[0] == batch or part.shape[0] != self._as_filed(batch):
            return part
        if isinstance(part, np.ndarray) and (part == part[:1]).all():
            part = part[:1]
        return tensor(part).expand(batch, *part.shape[1:]) if part.shape[0] == 1 else part

    def check(self, graph: Graph, path: Any) -> None:
        """Each item's result must be what the file gives for it, whatever the others are."""
        for node in graph.layers:
            if cause := self._fault(node):
                raise TrtDslError(f"{path} needs its batch: {node.name!r} {cause}. {_REMEDY}")

    def _fault(self, node: Node) -> str | None:
        for condition in (each for each in node.conditions if self._varies(each.size)):
            rests = (substitute(condition.size, {self.name: self.size * k}) for k in (2, 3))
            if condition.exact and any(isinstance(rest, int) and rest for rest in rests):
                return f"works only at {self.size}"
        if not any(self._axes(x.shape) for x in node.inputs):
            return None
        x, y, dims = node.inputs[0].shape, node.specs[0].shape, node.op.arguments.get("dim", ())
        dims = [dim % len(x) for dim in (dims if isinstance(dims, tuple) else (dims,))]
        if len(self._axes(y)) != 1 or set(dims) & set(self._axes(x)):
            return "works across the items"
        if isinstance(node.op, Reshape) and self._outer(x) != self._outer(y):
            return "mixes the items"
        return None
