"""Giving a module that the user's own class made the weights of a checkpoint."""

from typing import Any

from trtdsl.arrays import to_torch
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.weights import Weights
from trtdsl.weights.entries import default_entry
from trtdsl.weights.finite import check_finite, is_layer_weight
from trtdsl.weights.store import checkpoint_of
from trtdsl.weights.wrappers import is_for_training, parts_of, unwrap, wrapper_prefix

_ARGUMENTS = "Give the class the arguments that it was trained with, as --set NAME=VALUE."


def fill(module: Any, w: Weights, strict: bool) -> None:
    """Either may have the other's keys under a prefix, as training wrappers leave them."""
    checkpoint, state, kind = checkpoint_of(w), module.state_dict(), type(module).__name__
    prefix = wrapper_prefix(list(state))
    own = {".".join(parts_of(key)[len(prefix) :]): key for key in state}
    needed = [key for key in own if not key.endswith("num_batches_tracked")]
    stored = checkpoint.stored or checkpoint.tensors
    starts = [key.removesuffix(needed[0]) for key in stored if needed and key.endswith(needed[0])]
    whole = [start[:-1] for start in starts if all(start + key in stored for key in needed)]
    chosen = default_entry(whole, checkpoint.label) if whole and "" not in whole else ""
    tensors = unwrap(stored, parts_of(chosen))

    if missing := [key for key in needed if key not in tensors]:
        raise TrtDslError(f"{checkpoint.label} lacks {listing(missing)} of {kind}. {_ARGUMENTS}")
    for key in (key for key in needed if tensors[key].shape != state[own[key]].shape):
        raise TrtDslError(
            f"{key!r} has the shape {tensors[key].shape} in {checkpoint.label}, but "
            f"{tuple(state[own[key]].shape)} in {kind}. {_ARGUMENTS}"
        )
    if extra := [key for key in tensors if key not in own and not is_for_training(key, {})]:
        problem = f"{kind} has no {listing(extra)}, which {checkpoint.label} has."
        if strict:
            raise TrtDslError(f"{problem} {_ARGUMENTS} To leave them out, give --no-strict.")
        warn(f"{problem} They are left out.")
    check_finite(
        {key: tensors[key] for key in needed if is_layer_weight(key, tensors[key])},
        checkpoint.label,
    )
    module.load_state_dict({own[key]: to_torch(tensors[key]) for key in needed}, strict=False)
