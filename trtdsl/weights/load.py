"""`load_weights`: from whatever a training run left to Weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_json
from trtdsl.weights.container import read_container
from trtdsl.weights.entries import choose_entry
from trtdsl.weights.limits import check_growth, check_keys, counting_values
from trtdsl.weights.modules import (
    ModuleInfo,
    is_module,
    is_tensor,
    load_tensor,
    plain_items,
    read_module,
)
from trtdsl.weights.reparametrised import resolve_weights
from trtdsl.weights.sniff import sniff
from trtdsl.weights.store import Checkpoint, Weights, fresh_copy
from trtdsl.weights.torch_file import open_torch_file
from trtdsl.weights.unpickle import StoredTensor
from trtdsl.weights.wrappers import unwrap, wrapper_prefix

if TYPE_CHECKING:
    import torch

WeightsSource: TypeAlias = "PathLike | Mapping[str, Any] | torch.nn.Module"

_PRETRAINED = "model.safetensors"
_TRAINING_TENSORS = ("n_averaged", "mask_values")


@counting_values()
def load_weights(source: WeightsSource, *, entry: str | None = None) -> Weights:
    """Read a checkpoint, a `save_pretrained` folder, a state dict or a module, running no code.

    `entry` chooses among several models in one checkpoint, such as "model" beside "ema".
    """
    if isinstance(source, Weights) and entry is None:
        return fresh_copy(source)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, entry, f"the given {type(source).__name__}")
    path = _weights_in(Path(source)) if os.path.isdir(source) else Path(source)
    container = sniff(path)
    if container == "safetensors":
        return _from_safetensors(path, entry)
    with open_torch_file(path, container) as checkpoint:
        return _from_object(checkpoint, entry, str(path), path.stat().st_size)


def _weights_in(folder: Path) -> Path:
    if not (folder / _PRETRAINED).is_file():
        raise TrtDslError(
            f"{folder} is a folder with no {_PRETRAINED}. Give the checkpoint's path."
        )
    return folder / _PRETRAINED


def _config_beside(path: Path) -> dict[str, Any]:
    """The constructor's arguments, which `save_pretrained` writes next to the weights."""
    config = path.with_name("config.json")
    if path.name != _PRETRAINED or not config.exists():
        return {}
    return {"config": read_json(config)}


def _from_safetensors(path: Path, entry: str | None) -> Weights:
    contents = read_container(path)
    header = contents.header
    if not header or entry is not None:
        facts = {**contents.metadata, **_config_beside(path)}
        return _from_object({**facts, **contents.tensors}, entry, str(path))
    if header["format"] != "weights":
        raise TrtDslError(
            f"{path} is a saved {header['format']}. Open it with trtdsl.load_network."
        )
    try:
        modules = {name: ModuleInfo(**info) for name, info in header["modules"].items()}
        check_keys([*modules, *contents.tensors])
        return Weights(Checkpoint(str(path), contents.tensors, modules, dict(header["metadata"])))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise TrtDslError(f"{path} has a damaged header ({error!r}). Extract it again.") from None


def _from_object(checkpoint: Any, entry: str | None, label: str, file_size: int = 0) -> Weights:
    model, metadata = choose_entry(checkpoint, entry, label)
    state, modules = read_module(model) if is_module(model) else (model, {})
    keys = [key for key, item in state.items() if is_tensor(item) and key not in _TRAINING_TENSORS]
    check_keys(keys)
    check_growth(
        sum(x.nbytes for x in map(state.get, keys) if isinstance(x, StoredTensor)), file_size
    )
    tensors = {key: load_tensor(state[key]) for key in keys}
    metadata |= plain_items({key: item for key, item in state.items() if key not in tensors})

    prefix = wrapper_prefix(keys)
    for depth in range(len(prefix)):  # a wrapper may hold facts too, such as class names
        if wrapper := unwrap(modules, prefix[:depth]).get(""):
            metadata |= wrapper.attributes
    tensors = resolve_weights(unwrap(tensors, prefix))
    modules = {
        path: info
        for path, info in unwrap(modules, prefix).items()
        if "parametrizations" not in path.split(".")
    }
    return Weights(Checkpoint(label, tensors, modules, metadata))
