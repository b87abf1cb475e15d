"""The one table of what each TensorRT release can do, and of what it gets wrong.

docs/tensorrt.md describes each fault. Differences that are only in the spelling of a call are in
release.py.
"""

from dataclasses import dataclass, replace
from enum import Flag, auto


class Fault(Flag):
    IGNORED_TF32_FLAG = auto()
    RESIZE = auto()
    CUBIC_CHAIN = auto()
    SHARED_GRID_SAMPLE = auto()
    PADDING_INTO_CONCAT = auto()
    FUSED_FP32_ADDITION = auto()
    FUSED_REDUCTION = auto()
    CAST_TO_BOOL = auto()
    DECONVOLUTION = auto()
    REPEATED_SIZE_CAST = auto()
    KERNEL_REUSE = auto()
    SHAPE_CHANGE_LEAK = auto()


@dataclass(frozen=True)
class Capabilities:
    strong_typing: bool
    """Without it, a network is written in FP32, and the builder is told where FP16 is allowed."""
    jit: bool
    """Kernels are compiled at load, so a build takes seconds and no GPU. Else it times them."""
    plugins: bool
    int8: bool
    scratch_by_shape: bool
    """Without it, a context always takes the memory of its optimization profile's largest shape."""
    gains_by_speedups: bool
    data_centre_gpus: bool
    triton: bool
    """Whether Triton's TensorRT backend loads its plans."""
    faults: Fault


CLASSIC_8 = Capabilities(
    strong_typing=False,
    jit=False,
    plugins=True,
    int8=True,
    scratch_by_shape=False,
    gains_by_speedups=False,
    data_centre_gpus=True,
    triton=True,
    faults=Fault.PADDING_INTO_CONCAT,
)
RTX_1_6 = Capabilities(
    strong_typing=True,
    jit=True,
    plugins=False,
    int8=False,
    scratch_by_shape=True,
    gains_by_speedups=True,
    data_centre_gpus=True,
    triton=False,
    faults=~Fault(0),
)
_TABLE: dict[str, dict[tuple[int, ...], Capabilities]] = {
    "classic": {
        (): CLASSIC_8,
        (9,): replace(CLASSIC_8, strong_typing=True),
        (10,): replace(CLASSIC_8, strong_typing=True, scratch_by_shape=True),
    },
    "rtx": {
        (): RTX_1_6,
        (1, 7): replace(RTX_1_6, data_centre_gpus=False),
    },
}
"""By the kind of TensorRT, and the version from which a row holds."""


def capabilities_of(kind: str, version: tuple[int, ...] = ()) -> Capabilities:
    rows = _TABLE[kind]
    return rows[max(first for first in rows if first <= version)]
