"""A Keras model as plain data: its tree of layers, their settings, and their weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trtdsl.arrays import Array
from trtdsl.graph.conditions import require
from trtdsl.weights import Parameter

_MODELS = ("Functional", "Model", "Sequential")


class Link(NamedTuple):
    """A result of one call of a layer."""

    layer: str
    call: int
    result: int


@dataclass(eq=False)
class Layer:
    entry: dict[str, Any]
    """As the file has it."""
    version: str
    """Of the Keras that saved it."""
    path: str = ""
    arrays: dict[str, Array] = field(default_factory=dict)
    """In the order of the layer's variables."""

    @property
    def kind(self) -> str:
        return str(self.entry["class_name"])

    @property
    def name(self) -> str:
        config = self.entry["config"]
        return str(self.entry.get("name") or (config.get("name") if type(config) is dict else ""))

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split(".")[:2])

    @property
    def is_built_in(self) -> bool:
        """A class of the user's may have the name of one of Keras's."""
        module = self.entry.get("module") or "keras"
        return module.split(".")[0] in ("keras", "tf_keras", "tensorflow")

    @property
    def is_model(self) -> bool:
        return self.kind in _MODELS and self.is_built_in

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {key: decoded(value) for key, value in self.entry["config"].items()}

    @cached_property
    def layers(self) -> list[Layer]:
        config = self.entry["config"] if self.is_model else []
        entries = config["layers"] if isinstance(config, dict) else config
        layers = [Layer(entry, self.version) for entry in entries]
        for layer in layers:
            layer.path = f"{self.path}.{layer.name}" if self.path else layer.name
        return layers

    def leaves(self) -> Iterator[Layer]:
        for layer in self.layers:
            yield from layer.leaves() if layer.is_model else [layer]

    def weights(self, **present: bool) -> list[Any]:
        """An array for each role that is present, and None for each other."""
        roles = [role for role, is_there in present.items() if is_there]
        require(
            len(roles) == len(self.arrays),
            f"It needs {len(roles)} weights, and the file has {len(self.arrays)}. If the model is "
            "quantised, save it in floats. Otherwise the file is damaged.",
        )
        found = dict(zip(roles, self.arrays.values(), strict=True))
        return [self.named(role, found[role]) if role in found else None for role in present]

    def named(self, role: str, array: Array) -> Array:
        """A layer's plain name is to stand for its result, which comes after any activation."""
        is_last = self.settings.get("activation") in (None, "linear")
        key = f"{self.path}.{role}" if is_last else f"{self.path}.{self.kind.lower()}.{role}"
        return Parameter.of(np.array(array, np.float32, order="C"), key)


def decoded(value: Any) -> Any:
    """The value that some JSON stands for. Anything that Keras would import stays a dict."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config")
    if kind == "__tuple__":
        return tuple(decoded(value["items"] if config is None else config["value"]))
    if config is not None and kind in ("__numpy__", "__tensor__"):
        return np.array(config["value"], np.float32 if "float" in config["dtype"] else None)
    if config is not None and kind == "__slice__":
        return slice(*(decoded(config[part]) for part in ("start", "stop", "step")))
    if config is not None and kind == "__keras_tensor__":
        return Link(*config["keras_history"])
    return ... if kind == "__ellipsis__" else {key: decoded(item) for key, item in value.items()}
