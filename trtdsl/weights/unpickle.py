"""Unpickling without running code: every name that a pickle asks for is answered from here."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import numpy as np

from trtdsl.arrays import Array, numpy_type
from trtdsl.weights.limits import check_depth, check_keys, count_values, values_in

_STORAGE_TYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "ShortStorage": "int16",
}


class StandIn(dict[Any, Any]):
    """Takes the place of an object of any class, and only records what it was given.

    Its state becomes its attributes. It is a dict too, because many pickled objects are.
    """

    __slots__ = ("__dict__", "arguments", "state")
    origin = ("", "")
    """The module and name of the class that this stands for."""
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> StandIn:
        self = super().__new__(cls)
        self.arguments, self.state = arguments, None
        return self

    def __init__(self, *arguments: Any, **_: Any) -> None:
        if arguments and self.origin[1] == "OptimizedModule":  # as torch.compile's is pickled
            vars(self)["_modules"] = {"_orig_mod": arguments[0]}

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> StandIn:
        return StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict):
            vars(self).update((k, v) for k, v in state.items() if not hasattr(StandIn, str(k)))

    def append(self, item: Any) -> None:
        self[len(self)] = item


@dataclass(frozen=True)
class Storage:
    """A run of numbers in the file. Nothing is read until a tensor in it is needed."""

    dtype: np.dtype[Any] | None
    read: Callable[[], bytes]


@dataclass(frozen=True)
class StoredTensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * getattr(self.storage.dtype, "itemsize", 1)

    def load(self) -> Array:
        dtype = self.storage.dtype
        if dtype is None:
            raise ValueError("a tensor has a quantised or complex type")
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        # NumPy checks that the view lies inside the buffer.
        return np.ndarray(
            self.shape, dtype, self.storage.read(), self.offset * dtype.itemsize, strides
        )


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *_: Any) -> StoredTensor:
    check_depth(len(shape))
    if not all(isinstance(n, int) and 0 <= n < 2**63 for n in (offset, *shape, *strides)):
        raise ValueError("a tensor has an impossible shape")
    return StoredTensor(storage, offset, tuple(shape), tuple(strides))


def _ordered_dict(items: Iterable[Any] = ()) -> StandIn:
    result = StandIn()
    result.update(items)
    return result


def _numpy_scalar(dtype: StandIn, raw: Any) -> Any:
    code = dtype.arguments[0]
    if isinstance(raw, bytes) and code[:1] in "biuf" and code[1:].isdigit():
        return np.frombuffer(raw, code).item()
    return StandIn()


_REBUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "collections.OrderedDict": _ordered_dict,
    "numpy._core.multiarray.scalar": _numpy_scalar,
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "torch.Size": lambda sizes: tuple(sizes),
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, arguments, __: rebuild(*arguments),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "builtins.set": lambda items=(): list(items),
    "__builtin__.set": lambda items=(): list(items),
}


def _count(value: Any, depth: int = 0) -> None:
    """Count what it takes to copy or hash `value`, which a pickle can ask for again and again."""
    if isinstance(value, tuple):
        check_depth(depth)
        count_values(len(value))
        for item in value:
            _count(item, depth + 1)
    elif isinstance(value, str | bytes):
        count_values(values_in(value) - 1)
    elif isinstance(value, list | dict | set | frozenset):
        count_values(len(value))


_ALL = slice(None)
_OPERANDS = {
    **dict.fromkeys(pickle.BUILD + pickle.NEWOBJ + pickle.REDUCE + pickle.TUPLE1, slice(-1, None)),
    **dict.fromkeys(pickle.NEWOBJ_EX + pickle.SETITEM + pickle.TUPLE2, slice(-2, None)),
    **dict.fromkeys(pickle.TUPLE3, slice(-3, None)),
    **dict.fromkeys(pickle.ADDITEMS + pickle.DICT + pickle.FROZENSET + pickle.INST, _ALL),
    **dict.fromkeys(pickle.OBJ + pickle.SETITEMS + pickle.TUPLE, _ALL),
}
"""For the instructions that copy or hash, the part of the stack that they read."""


def _counted(code: int, step: Callable[[Any], None]) -> Callable[[Any], None]:
    operands = _OPERANDS.get(code, slice(0))

    def counted_step(unpickler: Any) -> None:
        count_values(1)
        for value in unpickler.stack[operands]:
            _count(value)
        step(unpickler)

    return counted_step


class InertUnpickler(pickle._Unpickler):
    """Imports nothing. `open_storage` gives the reader of the storage with a given key.

    It is the unpickler in Python: the one in C allocates whatever a damaged index asks for.
    """

    dispatch: ClassVar[dict[int, Any]] = {
        code: _counted(code, step) for code, step in pickle._Unpickler.dispatch.items()
    }
    # This one would fill a bytearray of the claimed size before reading.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def __init__(
        self, file: IO[bytes], open_storage: Callable[[str, int], Callable[[], bytes]]
    ) -> None:
        super().__init__(file, encoding="latin1")
        self._open_storage = open_storage
        self._classes: dict[tuple[str, str], type] = {}

    def find_class(self, module: str, name: str) -> Any:
        if rebuild := _REBUILDERS.get(f"{module}.{name}"):
            return lambda *arguments: rebuild(*arguments)  # a pickle may alter what it is given
        if name == "getattr" and module in ("builtins", "__builtin__"):
            return lambda owner, attribute: self._attribute(owner, attribute)
        if (module, name) not in self._classes:
            count_values(100)
            self._classes[module, name] = type("StandIn", (StandIn,), {"origin": (module, name)})
        return self._classes[module, name]

    def _attribute(self, owner: Any, name: str) -> Any:
        """How a pickle names a nested class, or a bound method."""
        if isinstance(owner, type) and issubclass(owner, StandIn) and isinstance(name, str):
            module, outer = owner.origin
            check_keys([nested := f"{outer}.{name}"])
            return self.find_class(module, nested)
        return StandIn(owner, name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the old format keeps each class beside its source text
            return pid[1]
        _, kind, key, _device, _count, *view = pid
        if any(view):
            raise ValueError("it has storage views, which only PyTorch before 0.4 wrote")
        name = _STORAGE_TYPES.get(kind.origin[1])
        dtype = numpy_type(name) if name else None
        return Storage(dtype, self._open_storage(key, 1 if dtype is None else dtype.itemsize))
