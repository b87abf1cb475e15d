"""What an edge of an ONNX graph holds, and each of the forms that a converter needs it in."""

from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from trtdsl import ops
from trtdsl.arrays import Array, is_bfloat16
from trtdsl.errors import LayerError
from trtdsl.frontends.onnx.sizes import Ratio, Sizes, items_of, meant
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Symbolic
from trtdsl.graph.spec import DTYPES, DType, as_dtype
from trtdsl.graph.tensor import Tensor

Value: TypeAlias = Tensor | Array | Sizes
"""Computed by layers, known now, or known in terms of the named sizes."""

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def type_name(code: int) -> str:
    require(code in TensorProto.DataType.values() and code, f"{code} is not an element type.")
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


def layer_type(name: str) -> DType:
    """Floats of any width are computed in the engine's precision."""
    require(
        name in (*DTYPES, *_FLOATS),
        f"An engine has no {name} tensors. Export the model with floats, int32, int64 or bool.",
    )
    return "float32" if name in _FLOATS else as_dtype(name)


def tensor(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    dtype = layer_type(value.dtype.name)
    if not isinstance(value, Sizes):
        return ops.constant(value, dtype)
    with scope(precision="fp32"):
        parts = [
            ops.constant(item.top) / item.bottom
            if isinstance(item, Ratio)
            else ops.constant(item, dtype)
            for item in value.items.flat
        ]
        return reshaped(ops.stack(parts) if value.ndim else parts[0], value.shape)


def reshaped(x: Tensor, shape: Any) -> Tensor:
    return x if x.shape == tuple(shape) else x.reshape(tuple(shape))


def permuted(x: Tensor, order: Any) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else x.permute(*order)


def items(value: Any, role: str) -> list[Any]:
    """The elements of an input or an attribute. They may have named sizes in them."""
    if isinstance(value, Tensor):
        raise LayerError(
            f"Its {role} can't be worked out from the constants and the inputs' sizes. If only "
            "named sizes are in the way, fix them with shape=. Otherwise give it a converter."
        )
    return list(items_of(value if isinstance(value, Sizes) else np.asarray(value)).flat)


def numbers(value: Any, role: str) -> list[Any]:
    found = items(value, role)
    require(
        not any(isinstance(item, Symbolic | Ratio) for item in found),
        f"Its {role} can't depend on a named size. Fix that with shape=.",
    )
    return found


def number(value: Any, role: str) -> Any:
    found = numbers(value, role)
    require(len(found) == 1, f"Its {role} must be one number, not {len(found)}.")
    return found[0]


def decimal(value: float) -> float:
    """An attribute as it was written: 0.1, and not 0.10000000149."""
    return float(meant(value)) if np.isfinite(value) else value


def weight(value: Value, role: str) -> Array:
    if not isinstance(value, np.ndarray):
        raise LayerError(f"Its {role} is computed as the model runs, but must be a constant.")
    array = value.astype(np.float32) if is_bfloat16(value.dtype) else value
    require(
        np.isfinite(array).all(),
        f"There is NaN or infinity in its {role}. Training diverged or the file is damaged.",
    )
    return array.astype(np.float32, copy=False)


def optional_weight(value: Value | None, role: str) -> Array | None:
    return None if value is None else weight(value, role)
