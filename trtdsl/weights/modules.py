"""What a module tree knows beyond its tensors: classes, epsilons, strides, modes and names.

A live `nn.Module` and the stand-in for a pickled one have the same attributes, so both read alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.errors import TrtDslError
from trtdsl.optional import is_torch_tensor
from trtdsl.weights.limits import check_depth, check_entries, check_keys, count_values, values_in
from trtdsl.weights.unpickle import StandIn, StoredTensor

_MAX_PLAIN_VALUES = 100_000
_MAX_PLAIN_TENSOR = 256
_PARTS = ("_buffers", "_modules", "_parameters")
_LOOSE_WEIGHTS = ("txt_feats",)
"""Weights that are plain attributes, and so in no state dict: YOLO-World's class embeddings."""
_RESOLVED_HOOKS = (
    "torch.nn.utils.weight_norm",
    "torch.nn.utils.spectral_norm",
    "torch.nn.utils.prune",
)

DOES_NOTHING = (
    *("Identity", "Sequential", "ModuleList", "ModuleDict", "DropBlock2d", "DropPath"),
    *("Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "StochasticDepth"),
)
"""The classes that pass their input on, at inference and when they have no children."""


@dataclass(frozen=True)
class ModuleInfo:
    """One module of the saved model."""

    kind: str
    """Its class's name, such as "BatchNorm2d"."""
    package: str
    """The Python module that defined the class."""
    attributes: Mapping[str, Any]
    """Its attributes that are plain data, as JSON would give them back."""


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def is_module(value: object) -> bool:
    return isinstance(getattr(value, "__dict__", {}).get("_modules"), Mapping)


def is_tensor(value: object) -> bool:
    return isinstance(value, StoredTensor | np.ndarray) or is_torch_tensor(value)


def load_tensor(value: Any) -> Array:
    """The tensor's numbers, in memory that its owner can't change."""
    if isinstance(value, StoredTensor):
        return value.load()
    try:
        return np.array(to_numpy(value), order="C")
    except (TypeError, RuntimeError) as error:
        raise TrtDslError(
            f"A tensor can't be read ({error}). Give dense, unquantised tensors that hold data."
        ) from None


def read_module(root: Any) -> tuple[dict[str, Any], dict[str, ModuleInfo]]:
    """The module's state dict, and a description of each module in it, by path."""
    state: dict[str, Any] = {}
    modules: dict[str, ModuleInfo] = {}
    for path, module in walk(root):
        check_entries(len(modules) + len(state))
        own = vars(module)
        count_values(len(own) + sum(len(own.get(part, ())) for part in _PARTS))
        transient = own.get("_non_persistent_buffers_set", ())
        buffers = own.get("_buffers", {})
        loose = {name: own[name] for name in _LOOSE_WEIGHTS if is_tensor(own.get(name))}
        for name, value in {**own.get("_parameters", {}), **buffers, **loose}.items():
            if value is not None and name not in transient:
                state[join(path, name)] = value
        public = {k: v for k, v in own.items() if _is_setting(k, v)}
        public |= {name: value for name, value in buffers.items() if name in transient}
        package, kind = _class_of(module)
        modules[path] = ModuleInfo(kind, package, plain_items(public))
    return state, modules


def attached_code(root: Any) -> list[str]:
    """What a module runs beyond its classes' code: hooks, replaced methods and traced parts."""
    found = []
    for path, module in walk(root):
        own, place = vars(module), path or _class_of(module)[1]
        hooks = [
            *own.get("_forward_pre_hooks", {}).values(),
            *own.get("_forward_hooks", {}).values(),
        ]
        if any(_class_of(hook)[0] not in _RESOLVED_HOOKS for hook in hooks):
            found.append(f"a hook on {place}")
        if "forward" in own and not _is_stock_forward(module, own["forward"]):
            found.append(f"a replaced forward on {place}")
        for name, child in own["_modules"].items():
            if child is not None and not is_module(child):
                found.append(f"a traced or scripted module {join(path, name)}")
    return found


def _is_stock_forward(module: Any, method: Any) -> bool:
    """torch.compile sets one, and so does YOLO when it folds BatchNorm away."""
    is_pickled = isinstance(method, StandIn)
    names = method.arguments[1:] if is_pickled else (getattr(method, "__name__", ""),)
    return names == ("forward_fuse",) or _class_of(module)[1] == "OptimizedModule"


def _is_setting(name: str, value: object) -> bool:
    """A private attribute counts if it is a number, or a dict of them."""
    values = value.values() if type(value) is dict and value else [value]
    are_numbers = all(isinstance(x, int | float) for x in values)
    return name != "training" and (not name.startswith("_") or are_numbers)


def walk(module: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    check_depth(depth)
    check_keys([path])
    count_values(1)
    yield path, module
    for name, child in vars(module)["_modules"].items():
        if is_module(child):
            yield from walk(child, join(path, name), depth + 1)


def _class_of(module: Any) -> tuple[str, str]:
    if isinstance(module, StandIn):
        package, name = type(module).origin
        return package, name.rpartition(".")[2]
    return type(module).__module__, type(module).__name__.removeprefix("Parametrized")


def plain_items(items: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of `items` that are small plain data, in the form that JSON keeps."""
    kept = {}
    for name, value in items.items():
        try:
            kept[str(name)] = _plain(value, iter(range(_MAX_PLAIN_VALUES)))
        except (_NotPlain, RecursionError):
            continue
    return kept


class _NotPlain(Exception):
    pass


def _plain(value: Any, budget: Iterator[int]) -> Any:
    if next(budget, None) is None or is_module(value):
        raise _NotPlain
    count_values(values_in(value) if isinstance(value, str) else 1)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if is_tensor(value) and math.prod(value.shape) <= _MAX_PLAIN_TENSOR:
        count_values(math.prod(max(size, 1) for size in value.shape))
        return load_tensor(value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, budget) for item in value]
    if isinstance(value, StandIn) and type(value) is not StandIn and not value:
        value = vars(value) or None  # an object such as argparse's Namespace
    if not isinstance(value, Mapping):
        raise _NotPlain
    items = {}
    for key, item in value.items():
        try:
            items[str(key)] = _plain(item, budget)
        except _NotPlain:
            if next(budget, None) is None:
                raise
    return items
