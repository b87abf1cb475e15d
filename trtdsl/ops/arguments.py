"""Bringing users' arguments into the one form that operators keep, and checking them."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from trtdsl.arrays import Array, is_numeric, to_torch
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size, Symbolic, is_size
from trtdsl.graph.spec import FLOATS, Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.optional import torch
from trtdsl.weights import Parameter
from trtdsl.weights.modules import is_tensor, load_tensor

Ints: TypeAlias = int | Sequence[int]
Sizes: TypeAlias = "Size | Sequence[Size]"
ArrayLike: TypeAlias = Any
"""Numbers known at build time: a NumPy array, a PyTorch tensor or a list."""


def plain(value: Any) -> Any:
    """`value` with tuples for lists, and Python's numbers for NumPy's."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    values = plain(value)
    values = values if isinstance(values, tuple) else (values,)
    return values * axes if len(values) == 1 else values


def flat(values: Sequence[Any]) -> tuple[Any, ...]:
    """The items of `f(1, 2)` and of `f((1, 2))` alike."""
    items: tuple[Any, ...] = plain(values)
    return items[0] if len(items) == 1 and isinstance(items[0], tuple) else items


def pad_order(margins: Sequence[tuple[Any, Any]]) -> list[Any]:
    """Each axis's margins before and after, as `pad` takes them: the last axis first."""
    return [side for pair in reversed(margins) for side in pair]


def as_array(value: ArrayLike, role: str) -> Array:
    """A read-only array that nobody else can change or free."""
    if isinstance(value, Parameter) and value.key is not None:
        return value
    require(not isinstance(value, Tensor), f"{role} must be an array known at build time.")
    array = load_tensor(value) if is_tensor(value) else np.array(value)
    require(is_numeric(array.dtype), f"{role} must be numbers, not {type(value).__name__}.")
    return Parameter.of(array, None)


def optional_array(value: ArrayLike | None, role: str) -> Array | None:
    return None if value is None else as_array(value, role)


def like(array: Array | None, x: "torch.Tensor") -> Any:
    """A weight for the reference, in the type of `x`."""
    return None if array is None else to_torch(array, x.dtype)


def axis(dim: Any, ndim: int) -> int:
    """`dim` counted from the front."""
    is_axis = isinstance(dim, numbers.Integral) and -ndim <= int(dim) < ndim
    require(is_axis, f"dim must be from {-ndim} to {ndim - 1}, not {dim!r}.")
    return int(dim) % ndim


def check_ints(role: str, values: Any, count: int, least: int) -> None:
    require(
        isinstance(values, tuple)
        and len(values) == count
        and all(type(value) is int and value >= least for value in values),
        f"{role} must be one whole number of at least {least}, or {count} of them, not {values!r}.",
    )


def check_sizes(role: str, values: Any) -> None:
    require(
        isinstance(values, tuple) and all(map(is_size, values)),
        f"{role} must be whole numbers, or sizes from a tensor's shape, not {values!r}.",
    )


def check_number(role: str, value: Any) -> None:
    require(isinstance(value, int | float), f"{role} must be a number, not {value!r}.")


def check_float(x: Spec) -> None:
    require(x.dtype in FLOATS, f"The input must be floating point, not {x.dtype}. Use ops.cast.")


def check_images(x: Spec, spatial: int) -> None:
    check_float(x)
    require(
        x.ndim == spatial + 2,
        f"The input must have {spatial + 2} dimensions: batch, channels and {spatial} more.",
    )


def check_vector(role: str, array: Array | None, length: int) -> None:
    require(array is None or array.shape == (length,), f"{role} must have the shape ({length},).")


def fixed(size: Size, role: str) -> int:
    require(not isinstance(size, Symbolic), f"{role} must be fixed, but it is {size}.")
    return int(size)
