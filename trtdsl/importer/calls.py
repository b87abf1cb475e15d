"""Handing one of PyTorch's calls to a built-in converter, in the form that converters expect."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.graph.conditions import require
from trtdsl.graph.spec import DTYPES, FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.refusals import Unsupported, lacking
from trtdsl.importer.registry import BUILT_IN, CONVERTERS, name_of
from trtdsl.optional import is_torch_tensor, torch

_STAY_ARRAYS = {"weight", "bias", "running_mean", "running_var", "index", "indices"}
_AXES = {"dim", "dims", "dim0", "dimension"}
_TAKE_POINTS = {"aten.unsqueeze", "aten.stack", "aten.select_scatter", "aten.permute"}


def by_role(node: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """All the arguments, by their names in the operator's schema."""
    roles = node.target._schema.arguments if hasattr(node.target, "_schema") else []
    defaults = {role.name: role.default_value for role in roles if role.has_default_value()}
    return defaults | dict(zip((role.name for role in roles), args, strict=False)) | dict(kwargs)


def examples_of(node: Any) -> list[Any]:
    """What the export worked out for each of the node's results: shapes and types, but no data."""
    return list(value) if isinstance(value := node.meta.get("val"), list | tuple) else [value]


def convert(node: Any, args: Any, kwargs: Any) -> Any:
    if (name := name_of(node.target)) not in CONVERTERS:
        raise lacking(node, examples_of(node))
    try:
        if CONVERTERS[name] is BUILT_IN.get(name):
            return _converted(CONVERTERS[name], node, args, kwargs)
        return CONVERTERS[name](*args, **kwargs)
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise Unsupported(f"is not supported with these arguments ({error}).") from None


def _converted(function: Callable[..., Any], node: Any, args: Any, kwargs: Any) -> Any:
    """Weights that stand for tensors become constants, and results take PyTorch's types."""
    if not hasattr(node.target, "_schema"):
        return function(*args, **kwargs)
    roles = [role.name for role in node.target._schema.arguments]
    if name_of(node.target) == "aten.as_strided":
        base = node.args[0].meta["val"]
        is_plain = base.is_contiguous() and not base.storage_offset() and base._base is None
        require(is_plain, "It reads the memory behind a view. Call .clone() on its input first.")
    is_point = not _AXES.isdisjoint(roles) and name_of(node.target) not in _TAKE_POINTS
    is_point = is_point and getattr(args[0], "ndim", None) == 0

    def prepared(role: str, value: Any) -> Any:
        if isinstance(value, list):
            return [prepared(role, item) for item in value]
        if isinstance(value, np.ndarray) and value.size and role not in _STAY_ARRAYS:
            value = ops.constant(value)
        is_array = isinstance(value, Tensor | np.ndarray)
        return value.reshape(1) if is_point and is_array and not value.ndim else value

    result = function(
        *map(prepared, roles, args), **{role: prepared(role, x) for role, x in kwargs.items()}
    )
    if isinstance(result, list | tuple):
        return list(_conformed(result, node, is_point))
    return next(_conformed([result], node, is_point))


def _conformed(results: Any, node: Any, is_point: bool) -> Iterator[Any]:
    for x, example in zip(results, examples_of(node), strict=False):
        if isinstance(x, Tensor) and is_torch_tensor(example):
            dtype = str(example.dtype).removeprefix("torch.")
            if dtype in DTYPES and not {dtype, x.dtype} <= set(FLOATS):
                x = x.to(dtype)
            x = x.reshape(example.shape) if is_point or (x.ndim and not example.ndim) else x
        yield x


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    torch.fx.node.map_aggregate(value, leaves.append)
    return leaves
