"""Taking a model out of DataParallel, torch.compile and training wrappers.

What a wrapper holds besides the model is noted in the metadata, so that it outlasts `Weights.save`.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from trtdsl.weights.modules import DOES_NOTHING, ModuleInfo

T = TypeVar("T")

SIBLINGS, WRAPPERS, HOOKS = "trtdsl.siblings", "trtdsl.wrappers", "trtdsl.hooks"
"""Keys of the metadata: the modules beside the model, those round it, and code attached to any."""

_WRAPPERS = ("module", "model")
_ANYWHERE = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_TRAINING_NAME = re.compile(
    r"(\w+_)?(criteri(on|a)|loss(es)?|metrics?|(pos|class)_weights?)(_?\d+)?|(criterion|loss)_\w+"
    r"|n_averaged"
)
_TRAINING_PACKAGE = re.compile(r"torchmetrics|.*\.loss(es)?\b")
_KNOWN_PACKAGE = re.compile(r"(torch|monai|ultralytics|yolov5)\.|models\.(yolo|common)$")


def wrapper_prefix(keys: list[str]) -> list[str]:
    """The wrapper names that all of `keys` start with."""
    paths = [parts_of(key)[:-1] for key in keys]
    prefix = []
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1 or names[0] not in _WRAPPERS:
            break
        prefix.append(names[0])
    return prefix


def unwrap(items: Mapping[str, T], prefix: list[str]) -> dict[str, T]:
    """The items under `prefix`, by their bare keys."""
    paths = ((parts_of(key), item) for key, item in items.items())
    depth = len(prefix)
    return {".".join(path[depth:]): item for path, item in paths if path[:depth] == prefix}


def parts_of(key: str) -> list[str]:
    return [part for part in key.split(".") if part and part not in _ANYWHERE]


def is_for_training(path: str, modules: Mapping[str, ModuleInfo]) -> bool:
    """Whether the tensor or module is part of a loss or a metric."""
    parts = path.split(".")
    owners = (modules.get(".".join(parts[: depth + 1])) for depth in range(len(parts)))
    return any(_TRAINING_NAME.fullmatch(part.lower()) for part in parts) or any(
        _TRAINING_PACKAGE.match(info.package) for info in owners if info
    )


def with_surroundings(
    metadata: Mapping[str, Any], modules: Mapping[str, ModuleInfo], prefix: list[str]
) -> dict[str, Any]:
    """The metadata of the model at `prefix`. A wrapper may hold facts too, such as class names."""
    facts, notes = dict(metadata), {key: noted(metadata, key) for key in (SIBLINGS, WRAPPERS)}
    for path, info in modules.items():
        parts = parts_of(path)
        if parts[: len(prefix)] == prefix:
            continue
        if parts == prefix[: len(parts)]:
            facts |= info.attributes
            notes[WRAPPERS] += [] if _KNOWN_PACKAGE.match(info.package) else [info.kind]
        elif info.kind not in DOES_NOTHING and not is_for_training(path, modules):
            notes[SIBLINGS].append(f"{path} ({info.kind})")
    return facts | {key: found for key, found in notes.items() if found}


def noted(metadata: Mapping[str, Any], key: str) -> list[str]:
    found = metadata.get(key)
    return list(map(str, found)) if isinstance(found, list) else []
