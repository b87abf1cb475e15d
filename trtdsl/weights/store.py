"""Weights: a read-only mapping from key to array, which remembers what was read from it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, listing, nearest, warn
from trtdsl.files import PathLike
from trtdsl.weights.container import write_container
from trtdsl.weights.finite import check_finite, is_layer_weight
from trtdsl.weights.modules import ModuleInfo, join
from trtdsl.weights.wrappers import parts_of, unwrap, with_surroundings


class MissingKeyError(TrtDslError, KeyError):
    __str__ = Exception.__str__


@dataclass(eq=False)
class Checkpoint:
    """What all the views of one set of weights share."""

    label: str
    tensors: Mapping[str, Array]
    modules: Mapping[str, ModuleInfo]
    metadata: Mapping[str, Any]
    path: list[str] = field(default_factory=list)
    """The prefix that was dropped from the keys."""
    stored: Mapping[str, Array] = field(default_factory=dict)
    """The tensors as the file has them, before weight norm and its kin were resolved."""
    used: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    """Keys that inference doesn't need."""
    checked: set[str] = field(default_factory=set)
    reported: set[str] = field(default_factory=set)
    seen_modules: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.children: dict[str, dict[str, None]] = {}
        for path in filter(None, [*self.modules, *self.tensors]):
            parts = path.split(".")
            for depth, name in enumerate(parts):
                self.children.setdefault(".".join(parts[:depth]), {})[name] = None

    def check(self, keys: Iterable[str]) -> None:
        new = sorted(set(keys) - self.checked)
        check_finite({key: self.tensors[key] for key in new}, self.label)
        self.checked.update(new)

    def audit(self) -> None:
        """Warn, once for each, of the tensors that nothing has read. Refuse broken ones."""
        self.check([key for key in self.used if is_layer_weight(key, self.tensors[key])])
        if unused := [key for key in Weights(self).unused() if key not in self.reported]:
            self.reported.update(unused)
            warn(
                f"The network leaves tensors of {self.label} unused: {listing(unused)}. "
                "If the trained model used them, a layer is missing here."
            )


class Parameter(np.ndarray[Any, Any]):
    """An array that knows its key, so that layers and errors can be named after it."""

    key: str | None = None
    checkpoint: Checkpoint | None = None

    @staticmethod
    def of(array: Array, key: str | None, checkpoint: Checkpoint | None = None) -> Parameter:
        parameter = array.view(Parameter)
        parameter.key, parameter.checkpoint = key, checkpoint
        parameter.flags.writeable = False
        return parameter

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain if plain.ndim else plain[()]


class Weights(Mapping[str, Array]):
    """A model's tensors by key, as `load_weights` returns them. `w / "name"` is a view."""

    def __init__(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        self._checkpoint = checkpoint
        self._prefix = prefix

    def __truediv__(self, name: str | int) -> Weights:
        return Weights(self._checkpoint, join(self._prefix, str(name)))

    def __getitem__(self, name: str) -> Array:
        key, checkpoint = join(self._prefix, name), self._checkpoint
        if key not in checkpoint.tensors:
            raise MissingKeyError(
                f"There is no tensor {key!r} in {checkpoint.label}. "
                f"The nearest keys are {nearest(key, checkpoint.tensors)}."
            )
        checkpoint.used.add(key)
        return Parameter.of(checkpoint.tensors[key], key, checkpoint)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: object) -> bool:
        return join(self._prefix, str(name)) in self._checkpoint.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._under(self._checkpoint.tensors))

    def __len__(self) -> int:
        return len(self._under(self._checkpoint.tensors))

    def __repr__(self) -> str:
        under = f" under {self._prefix!r}" if self._prefix else ""
        return f"<Weights: {len(self)} tensors of {self._checkpoint.label}{under}>"

    @property
    def prefix(self) -> str:
        """The path of this view in the checkpoint."""
        return self._prefix

    @property
    def module(self) -> ModuleInfo | None:
        """The module at this path, if the checkpoint was a whole module and not a state dict."""
        self._checkpoint.seen_modules.add(self._prefix)
        return self._checkpoint.modules.get(self._prefix)

    @property
    def metadata(self) -> dict[str, Any]:
        """The plain values that were saved with the tensors, such as the epoch."""
        return copy.deepcopy(dict(self._checkpoint.metadata))

    def children(self) -> list[str]:
        """The names of the modules directly under this view, with numbers in numeric order."""
        names = [n for n in self._checkpoint.children.get(self._prefix, ()) if n not in self]
        return sorted(names, key=int) if all(name.isdecimal() for name in names) else names

    def unused(self) -> list[str]:
        """The keys under this view that nothing has read. Training counters are left out."""
        return [
            name
            for name in self
            if (key := join(self._prefix, name)) not in self._checkpoint.used
            and key not in self._checkpoint.ignored
            and not name.endswith("num_batches_tracked")
        ]

    def save(self, path: PathLike) -> None:
        """Write safetensors, with the module descriptions and metadata in the header."""
        modules = {k: asdict(v) for k, v in self._under(self._checkpoint.modules).items()}
        header = {"modules": modules, "metadata": self.metadata}
        write_container(path, "weights", header, self._under(self._checkpoint.tensors))

    def _under(self, items: Mapping[str, Any]) -> dict[str, Any]:
        start = f"{self._prefix}." if self._prefix else ""
        return {k[len(start) :]: v for k, v in items.items() if f"{k}.".startswith(start)}


def checkpoint_of(weights: Weights) -> Checkpoint:
    return weights._checkpoint


def taken_out(weights: Weights) -> Weights:
    """The view as a model of its own, with bare keys and nothing read yet."""
    whole, prefix = weights._checkpoint, parts_of(weights.prefix)
    tensors, modules = unwrap(whole.tensors, prefix), unwrap(whole.modules, prefix)
    metadata = with_surroundings(whole.metadata, whole.modules, prefix)
    return Weights(Checkpoint(whole.label, tensors, modules, metadata, [*whole.path, *prefix]))


def unseen_modules(weights: Weights) -> dict[str, ModuleInfo]:
    """The modules with no tensors or children whose description nothing has asked for."""
    whole = weights._checkpoint
    return {
        path: info
        for path, info in whole.modules.items()
        if path not in whole.seen_modules and path not in whole.children
    }


def fresh_copy(weights: Weights) -> Weights:
    """The view as weights of its own, with the same keys and nothing read yet."""
    whole = weights._checkpoint
    tensors, modules = (
        {join(weights.prefix, name): item for name, item in weights._under(items).items()}
        for items in (whole.tensors, whole.modules)
    )
    return Weights(Checkpoint(whole.label, tensors, modules, whole.metadata), weights.prefix)
