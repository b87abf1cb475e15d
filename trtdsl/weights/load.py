"""`load_weights`: from whatever a training run left to Weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, listing
from trtdsl.files import PathLike
from trtdsl.weights.container import read_container
from trtdsl.weights.entries import choose_entry
from trtdsl.weights.folders import describes_a_model, settings_beside, shards_of, weights_in
from trtdsl.weights.limits import check_growth, check_keys, counting_values
from trtdsl.weights.modules import (
    ModuleInfo,
    attached_code,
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
from trtdsl.weights.wrappers import HOOKS, unwrap, with_surroundings, wrapper_prefix

if TYPE_CHECKING:
    import torch

WeightsSource: TypeAlias = "PathLike | Mapping[str, Any] | torch.nn.Module"

_TRAINING_TENSORS = ("n_averaged", "mask_values")


def load_weights(source: WeightsSource, *, entry: str | None = None) -> Weights:
    """Read a checkpoint, a `save_pretrained` folder, a state dict or a module, running no code.

    `entry` chooses among several models in one checkpoint, such as "model" beside "ema".
    """
    return read_source(source, entry)[0]


@counting_values()
def read_source(source: WeightsSource, entry: str | None = None) -> tuple[Weights, Any]:
    """The weights, and the live module that they are from, if there is one."""
    if isinstance(source, Weights) and entry is None:
        return fresh_copy(source), None
    if not isinstance(source, str | os.PathLike):
        label = f"the given {type(source).__name__}"
        model, metadata = choose_entry(source, entry, label)
        return _from_model(model, metadata, label), model if is_module(model) else None
    path = weights_in(Path(source)) if os.path.isdir(source) else Path(source)
    shards, keys = shards_of(path)
    if shards:
        return _from_file(_joined(shards, keys), entry, path), None
    container = sniff(path)
    if container == "safetensors":
        return _from_safetensors(path, entry), None
    with open_torch_file(path, container) as checkpoint:
        return _from_file(checkpoint, entry, path), None


def _joined(shards: list[Path], keys: list[str]) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for shard in shards:
        if (container := sniff(shard)) == "safetensors":
            part = read_container(shard).tensors
        else:
            with open_torch_file(shard, container) as state:
                part = _tensors(state, shard.stat().st_size)
        if twice := [key for key in part if key in tensors]:
            raise TrtDslError(f"{shard} repeats {listing(twice)} of another shard. Save it anew.")
        tensors |= part
    if missing := [key for key in keys if key not in tensors and key not in _TRAINING_TENSORS]:
        raise TrtDslError(
            f"The shards in {shards[0].parent} lack {listing(missing)}, which their index lists. "
            "Download or copy them again."
        )
    return tensors


def _from_safetensors(path: Path, entry: str | None) -> Weights:
    contents = read_container(path)
    header = contents.header
    if not header:
        return _from_file({**contents.metadata, **contents.tensors}, entry, path)
    if header["format"] != "weights":
        raise TrtDslError(
            f"{path} is a saved {header['format']}. Open it with trtdsl.load_network."
        )
    try:
        modules = {name: ModuleInfo(**info) for name, info in header["modules"].items()}
        check_keys([*modules, *contents.tensors])
        metadata = ({} if modules else settings_beside(path)) | dict(header["metadata"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise TrtDslError(f"{path} has a damaged header ({error!r}). Extract it again.") from None
    if entry is not None:
        return _from_model(choose_entry(contents.tensors, entry, str(path))[0], metadata, str(path))
    return Weights(Checkpoint(str(path), contents.tensors, modules, metadata))


def _from_file(checkpoint: Any, entry: str | None, path: Path) -> Weights:
    model, metadata = choose_entry(checkpoint, entry, str(path))
    beside = {} if is_module(model) else settings_beside(path)  # a module knows its own
    return _from_model(model, metadata, str(path), path.stat().st_size, beside)


def _tensors(state: Mapping[str, Any], file_size: int) -> dict[str, Array]:
    keys = [key for key, item in state.items() if is_tensor(item) and key not in _TRAINING_TENSORS]
    check_keys(keys)
    check_growth(
        sum(x.nbytes for x in map(state.get, keys) if isinstance(x, StoredTensor)), file_size
    )
    return {key: load_tensor(state[key]) for key in keys}


def _from_model(
    model: Any,
    metadata: dict[str, Any],
    label: str,
    file_size: int = 0,
    beside: Mapping[str, Any] = {},
) -> Weights:
    state, modules = read_module(model) if is_module(model) else (model, {})
    tensors = _tensors(state, file_size)
    metadata |= plain_items({key: item for key, item in state.items() if key not in tensors})
    for name, settings in beside.items():
        own = metadata.get(name)
        metadata[name] = own if isinstance(own, dict) and describes_a_model(own) else settings
    if modules and (hooks := attached_code(model)):
        metadata[HOOKS] = hooks

    prefix = wrapper_prefix(list(tensors))
    metadata = with_surroundings(metadata, modules, prefix)
    tensors = resolve_weights(stored := unwrap(tensors, prefix))
    modules = {
        path: info
        for path, info in unwrap(modules, prefix).items()
        if "parametrizations" not in path.split(".")
    }
    return Weights(Checkpoint(label, tensors, modules, metadata, prefix, stored))
