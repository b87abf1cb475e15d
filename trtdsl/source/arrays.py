"""Giving each of a graph's arrays a key, under the name of its layer."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node
from trtdsl.ops.constants import Constant
from trtdsl.weights.modules import join

_ROLES = ("weight", "bias", "running_mean", "running_var")
"""What the functions of `layers` look for."""


class Arrays:
    def __init__(self, graph: Graph) -> None:
        self.by_key: dict[str, Array] = {}
        self.keys: dict[tuple[Node, str], str] = {}
        self.classes: dict[str, str] = {}
        """The PyTorch class of each module, where that is known."""
        self._counts = Counter[str]()
        layers = [node for node in graph.layers if node.op.arrays and not is_scalar(node)]
        for node in layers:
            for role, array in node.op.arrays.items():
                if not self.classes and (checkpoint := getattr(array, "checkpoint", None)):
                    self.classes = {path: info.kind for path, info in checkpoint.modules.items()}
                if key := getattr(array, "key", None):
                    self._add(node, key, {role: ""})
        for node in layers:
            roles = [role for role in node.op.arrays if (node, role) not in self.keys]
            is_alone = isinstance(node.op, Constant)
            self._add(node, name_of(node), {role: "" if is_alone else f".{role}" for role in roles})

    def module_of(self, node: Node) -> str | None:
        """The path under which `layers` would find the layer's arrays, and no others."""
        keys = {role: self.keys[node, role] for role in node.op.arrays}
        path = next(iter(keys.values()), "").rpartition(".")[0]
        found = {role: key for role in _ROLES if (key := join(path, role)) in self.by_key}
        return path if keys and found == keys else None

    def _add(self, node: Node, stem: str, endings: dict[str, str]) -> None:
        """The stem is numbered where other arrays have it."""
        arrays, name = node.op.arrays, stem
        while not all(self._is_free(name + end, arrays[role]) for role, end in endings.items()) or (
            any(endings.values()) and self._has_others(name, endings)
        ):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        for role, ending in endings.items():
            self.by_key[name + ending], self.keys[node, role] = (
                np.asarray(arrays[role]),
                name + ending,
            )

    def _is_free(self, key: str, array: Array) -> bool:
        return key not in self.by_key or are_equal(self.by_key[key], array)

    def _has_others(self, path: str, roles: Collection[str]) -> bool:
        there = {role for role in _ROLES if f"{path}.{role}" in self.by_key}
        return bool(there) and there != set(roles)


def are_equal(a: Array, b: Array) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def name_of(node: Node) -> str:
    """Without the number that tells repeats apart."""
    stem, _, number = node.name.rpartition("#")
    return stem if stem and number.isdecimal() else node.name


def is_scalar(node: Node) -> bool:
    """Whether it is a plain number, which is written where it is used."""
    op = node.op
    return isinstance(op, Constant) and op.value.ndim == 0 and not getattr(op.value, "key", None)
