"""Turning weight norm, spectral norm and pruning parameters back into the weight they stand for."""

from collections.abc import Callable, Mapping

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, listing


def _weight_norm(direction: Array, gain: Array) -> Array:
    axes = tuple(axis for axis, size in enumerate(gain.shape) if size == 1) if gain.ndim else None
    return np.asarray(direction * gain / np.sqrt(np.square(direction).sum(axes, keepdims=True)))


def _spectral_norm(weight: Array, u: Array, v: Array) -> Array:
    # A transposed convolution is flattened from axis 1, and the file doesn't say so. u and v are
    # the top singular vectors of the right flattening, so that one gives the larger value.
    sigmas = [
        u @ np.moveaxis(weight, axis, 0).reshape(u.size, -1) @ v
        for axis in (0, 1)
        if weight.shape[axis] == u.size
    ]
    return np.asarray(weight / max(sigmas, key=abs))


_NEW = "parametrizations.weight."
_FORMS: list[tuple[tuple[str, ...], Callable[..., Array]]] = [
    (("weight_v", "weight_g"), _weight_norm),
    ((f"{_NEW}original1", f"{_NEW}original0"), _weight_norm),
    (("weight_orig", "weight_u", "weight_v"), _spectral_norm),
    ((f"{_NEW}original", f"{_NEW}0._u", f"{_NEW}0._v"), _spectral_norm),
    (("weight_orig", "weight_mask"), np.multiply),
]


def resolve_weights(tensors: Mapping[str, Array]) -> dict[str, Array]:
    resolved = dict(tensors)
    for names, combine in _FORMS:
        for first in [key for key in resolved if f".{key}".endswith(f".{names[0]}")]:
            owner = first.removesuffix(names[0])
            keys = [owner + name for name in names]
            if all(key in resolved for key in keys):
                try:
                    weight = combine(*(resolved.pop(key).astype(np.float64) for key in keys))
                except (ValueError, IndexError):
                    raise TrtDslError(
                        f"The shapes of {listing(keys)} don't fit together. Remove the "
                        "parametrisation in PyTorch and save the model again."
                    ) from None
                resolved[f"{owner}weight"] = weight.astype(np.float32)
    places = {key.rpartition(".")[0]: None for key in tensors}
    order = {owner.split(".parametrizations.")[0]: index for index, owner in enumerate(places)}
    is_moved = resolved.keys() != tensors.keys()  # and the order of layers tells a UNet's structure
    keys = sorted(resolved, key=lambda key: order.get(key.rpartition(".")[0], 0) * is_moved)
    return {key: resolved[key] for key in keys}
