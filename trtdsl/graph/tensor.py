"""Tensor, the value that the DSL passes around, and Node, the layer that makes it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from trtdsl.errors import TrtDslError
from trtdsl.graph.conditions import Condition
from trtdsl.graph.op import Op
from trtdsl.graph.scope import Source
from trtdsl.graph.size import Shape
from trtdsl.graph.spec import DType, Precision, Spec

_Binary: TypeAlias = "Callable[[Tensor, Any], Tensor]"

METHODS: dict[str, Callable[..., Any]] = {}
"""The functions behind Tensor's methods and operators. `trtdsl.ops` fills it."""

next_serial = itertools.count().__next__


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    specs: tuple[Spec, ...]
    conditions: tuple[Condition, ...]
    name: str
    precision: Precision | None
    source: Source
    serial: int = field(init=False, default_factory=next_serial)
    """The order of creation, in which every node comes after its inputs."""

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(self, index) for index in range(len(self.specs)))

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r}>"


def _method(function: str) -> Callable[..., Tensor]:
    """A function of `trtdsl.ops` as a method."""
    return lambda *args, **kwargs: METHODS[function](*args, **kwargs)


def _splitter(function: str) -> Callable[..., tuple[Tensor, ...]]:
    return lambda *args, **kwargs: METHODS[function](*args, **kwargs)


def _operator(function: str) -> tuple[_Binary, _Binary]:
    return _method(function), lambda x, other: METHODS[function](other, x)


@dataclass(frozen=True, repr=False)
class Tensor:
    """A value in a network. It has a shape and a type, but no numbers until the network runs.

    `==` tells whether two Tensors are the same value of the graph; `ops.eq` compares elements.
    """

    _node: Node
    _index: int = 0

    __array_ufunc__ = None  # makes NumPy leave `array * tensor` to us

    @property
    def shape(self) -> Shape:
        return spec_of(self).shape

    @property
    def dtype(self) -> DType:
        return spec_of(self).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<Tensor {self._node.name!r} {spec_of(self)}>"

    def __bool__(self) -> NoReturn:
        raise TrtDslError("A Tensor has no value for Python to branch on. Use ops.where.")

    def __iter__(self) -> NoReturn:
        raise TrtDslError("A Tensor can't be iterated over. Use ops.unbind, ops.split or an index.")

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("pow")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("logical_and")
    __or__, __ror__ = _operator("logical_or")
    __xor__, __rxor__ = _operator("logical_xor")
    __lt__, __gt__ = _operator("lt")
    __le__, __ge__ = _operator("le")
    __neg__ = _method("neg")
    __abs__ = _method("abs")
    __invert__ = _method("logical_not")
    __getitem__ = _method("index")

    amax = _method("amax")
    amin = _method("amin")
    argmax = _method("argmax")
    chunk = _splitter("chunk")
    clamp = _method("clamp")
    expand = _method("expand")
    flatten = _method("flatten")
    mean = _method("mean")
    permute = _method("permute")
    repeat = _method("repeat")
    reshape = _method("reshape")
    sigmoid = _method("sigmoid")
    softmax = _method("softmax")
    split = _splitter("split")
    squeeze = _method("squeeze")
    sum = _method("sum")
    to = _method("cast")
    transpose = _method("transpose")
    unfold = _method("windows")
    unsqueeze = _method("unsqueeze")
    view = _method("reshape")


def node_of(x: Tensor) -> Node:
    return x._node


def index_of(x: Tensor) -> int:
    return x._index


def spec_of(x: Tensor) -> Spec:
    return x._node.specs[x._index]
