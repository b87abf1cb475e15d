"""Refusing the weights of a training run that diverged."""

from collections.abc import Mapping

import numpy as np

from trtdsl.arrays import Array, is_bfloat16
from trtdsl.errors import TrtDslError, listing, warn


def check_finite(tensors: Mapping[str, Array], label: str) -> None:
    broken: list[str] = []
    overflowed: list[str] = []
    for key, array in tensors.items():
        array = array.astype(np.float32) if is_bfloat16(array.dtype) else array
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            is_variance = key.endswith("running_var") and (array >= 0).all()
            (overflowed if is_variance else broken).append(key)
    if broken:
        raise TrtDslError(
            f"There is NaN or infinity in {listing(broken)} of {label}. Training diverged or the "
            "file is damaged. Use an earlier checkpoint."
        )
    if overflowed:
        warn(
            f"There is infinity in {listing(overflowed)} of {label}, so those channels are "
            "constant, as in PyTorch. If it was saved in FP16, save it in FP32."
        )


def is_layer_weight(key: str, array: Array) -> bool:
    """Other tensors, such as attention masks, may be infinite on purpose."""
    name = key.rpartition(".")[2]
    return name in ("weight", "running_mean", "running_var") or (name == "bias" and array.ndim == 1)
