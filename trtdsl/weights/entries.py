"""Finding the model inside a training checkpoint, among optimiser state and plain values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.weights.limits import count_values
from trtdsl.weights.modules import is_module, is_tensor, join, plain_items, read_module, walk
from trtdsl.weights.wrappers import is_for_training, parts_of, unwrap, wrapper_prefix

_USUAL_NAMES = re.compile(r"(model_?)?(state(_?dict)?)?|net(work)?(_weights)?|weights|params")
_EMA = re.compile(r"(^|[._])ema($|[._]|model)|modelema")
_TRAINING_STATE = re.compile(r"optim|^opt$|sched|scaler|callbacks|loops|rng")
_MAX_DEPTH = 3


def choose_entry(checkpoint: Any, entry: str | None, label: str) -> tuple[Any, dict[str, Any]]:
    """The module or state dict to read, and the plain values that were saved beside it."""
    found = dict(_candidates(checkpoint, "", 0))
    if not found:
        raise TrtDslError(
            f"{label} holds no model weights. Give a checkpoint's path, a state dict or a module."
        )
    if entry is None:
        entry = default_entry(list(found), label)
        others = [path for path in found if path != entry and not is_for_training(path, {})]
        if others and not is_average(entry):
            warn(
                f"Took the entry {entry!r} of {label}, and left out {listing(others)}. To choose, "
                f"use load_weights(source, entry={entry!r}), or --entry on the command line."
            )
    elif entry not in found and (parts := _parts_named(found, entry)):
        path = default_entry(list(parts), label)
        return parts[path], _beside(checkpoint, found) if path else {}
    elif entry not in found:
        choices = f"Choose one of {listing(list(found))}" if "" not in found else "Leave it out"
        raise TrtDslError(f"{label} has no weights under the entry {entry!r}. {choices}.")
    return found[entry], _beside(checkpoint, found) if entry else {}


def _parts_named(found: Mapping[str, Any], entry: str) -> dict[str, Any]:
    """The part of each model that is under the prefix `entry`, for those that have one."""
    parts = {}
    for path, model in found.items():
        prefix = parts_of(entry.removeprefix(f"{path}."))
        items = dict(walk(model)) if is_module(model) else {str(k): v for k, v in model.items()}
        keys = [key for key, item in items.items() if is_tensor(item)]
        outer = wrapper_prefix(list(read_module(model)[0]) if is_module(model) else keys)
        for depth in range(len(outer) + 1 if prefix else 0):
            if part := unwrap(items, [*outer[:depth], *prefix]):
                parts[path] = part[""] if is_module(model) else part
    return parts


def _beside(checkpoint: Any, found: Mapping[str, Any]) -> dict[str, Any]:
    models = {path.partition(".")[0] for path in found}
    beside = {k: v for k, v in checkpoint.items() if k not in models and not _is_training(k)}
    return plain_items(beside)


def _is_training(name: object) -> bool:
    return bool(_TRAINING_STATE.search(str(name).lower()))


def _candidates(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if is_module(value):
        yield path, value
    elif isinstance(value, Mapping) and depth <= _MAX_DEPTH:
        count_values(len(value))
        inner = [
            candidate
            for name, item in value.items()
            if isinstance(name, str) and not _is_training(name)
            for candidate in _candidates(item, join(path, name), depth + 1)
        ]
        keys = [key for key, item in value.items() if isinstance(key, str) and is_tensor(item)]
        if keys and (not inner or any("." in key for key in keys)):
            yield path, value
        else:
            yield from inner


def is_average(path: str) -> bool:
    return bool(_EMA.search(path.lower()))


def default_entry(paths: list[str], label: str) -> str:
    """The averaged model, or else the one with a usual name, or else the only one."""
    averaged = list(filter(is_average, paths))
    usual = [path for path in paths if _USUAL_NAMES.fullmatch(path.rpartition(".")[2].lower())]
    best = averaged or usual or paths
    if len(best) > 1:
        raise TrtDslError(
            f"{label} holds several models: {listing(best)}. Choose one with "
            f"load_weights(source, entry={best[0]!r}), or --entry on the command line."
        )
    if averaged and (others := [path for path in usual or paths if path not in best]):
        warn(
            f"Took the EMA weights of {label}, from its entry {best[0]!r}. For the others, use "
            f"load_weights(source, entry={others[0]!r}), or --entry on the command line."
        )
    return best[0]
