"""Casts, and PyTorch's rules for the common type and shape of several operands."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, Size, Symbolic
from trtdsl.graph.spec import DTYPES, FLOATS, DType, Spec, as_dtype, show
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.constants import constant
from trtdsl.optional import torch

Operand: TypeAlias = Any
"""A Tensor, a number, a run-time size, or an array."""


@dataclass(frozen=True, eq=False)
class Cast(Op, tag="cast"):
    dtype: DType

    def infer(self, x: Spec) -> Spec:
        check_choice("dtype", self.dtype, DTYPES)
        return Spec(x.shape, self.dtype)

    @property
    def needs_fp32(self) -> bool:
        return True  # so that a value is rounded once at most, by whatever reads the result

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        if self.dtype == "uint8" and b.inputs[0].dtype != "bool":
            x = b.cast(x, "int32")  # uint8 travels as a float, which wouldn't truncate
        return b.cast(x, b.carrier(self.dtype))

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(getattr(torch, self.dtype))


@operator
def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x.to(dtype)`. A cast to uint8 is defined for values from 0 to 255."""
    check_tensors(x)
    return x if x.dtype == as_dtype(dtype) else apply(Cast(as_dtype(dtype)), x)


def promote(*operands: Operand, least: DType = "bool") -> list[Tensor]:
    """The operands as Tensors of one type, which is of the category of `least` or higher."""
    items = [x if isinstance(x, Tensor) or _is_scalar(x) else constant(x) for x in operands]
    tensors = [x for x in items if isinstance(x, Tensor)]
    scalars = [_scalar_type(x) for x in items if not isinstance(x, Tensor)]
    dtype: DType = "bool"
    # As in PyTorch, a weaker kind of operand counts only if it is of a higher category.
    for types in (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [*scalars, least],
    ):
        if types and _category(widest := _widest(types)) > _category(dtype):
            dtype = widest
    return [cast(x, dtype) if isinstance(x, Tensor) else constant(x, dtype) for x in items]


def per_channel(values: Operand, x: Tensor) -> Tensor:
    """A vector, in the type of `x` and in a shape that broadcasts along its second axis."""
    vector = values if isinstance(values, Tensor) else constant(values)
    return vector.to(x.dtype).reshape((-1,) + (1,) * (x.ndim - 2))


def is_computed(*weights: Operand) -> bool:
    return any(isinstance(weight, Tensor) for weight in weights)


def same_type(*specs: Spec) -> DType:
    require(len({x.dtype for x in specs}) == 1, "The inputs differ in type. Use ops.cast.")
    return specs[0].dtype


def broadcast(*shapes: Shape) -> Shape:
    problem = f"The shapes {' and '.join(map(show, shapes))} don't broadcast."
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        common: Size = 1
        for size in sizes:
            if size != 1:
                common = size if common == 1 else require_equal(common, size, problem)
        result.append(common)
    return tuple(reversed(result))


def same_rank(b: Lowering, *xs: ITensor) -> list[ITensor]:
    """A layer's inputs with leading ones up to the highest rank, as TensorRT needs to broadcast."""
    rank = max(spec.ndim for spec in b.inputs)
    return [
        x if spec.ndim == rank else b.reshape(x, (1,) * (rank - spec.ndim) + spec.shape)
        for x, spec in zip(xs, b.inputs, strict=True)
    ]


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | np.generic | Symbolic)


def _scalar_type(value: object) -> DType:
    if isinstance(value, bool | np.bool_):
        return "bool"
    return "int64" if isinstance(value, int | np.integer | Symbolic) else "float32"


def _category(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def _widest(types: list[DType]) -> DType:
    return "float32" if {"float16", "bfloat16"} <= set(types) else max(types, key=DTYPES.index)
