"""The one table of what each TensorRT release can do, and of what it gets wrong.

docs/tensorrt.md describes each fault. Differences that are only in the spelling of a call are in
release.py.
"""

from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import TypeAlias

ComputeCapability: TypeAlias = tuple[int, int]
TURING = (7, 5)
_DATA_CENTRE = ((8, 0), (9, 0))
_BLACKWELL_IN_RACKS = ((10, 0), (10, 3), (11, 0))


class Fault(Flag):
    IGNORED_TF32_FLAG = auto()
    RESIZE = auto()
    NESTED_TAPS = auto()
    SHARED_GRID_SAMPLE = auto()
    PADDING_INTO_CONCAT = auto()
    FUSED_FP32_ADDITION = auto()
    CHANNELS_FIRST_GROUP_NORM = auto()
    FLATTENED_BROADCAST = auto()
    SQUEEZED_BROADCAST = auto()
    INFINITE_CONSTANT = auto()
    LONE_PRODUCT = auto()
    VOLUME_NORM = auto()
    HELD_NORM = auto()
    FUSED_REDUCTION = auto()
    ODD_ATTENTION = auto()
    IDLE_PERMUTE = auto()
    IDLE_POOLING = auto()
    IDLE_VIEW = auto()
    CAST_TO_BOOL = auto()
    DECONVOLUTION = auto()
    BF16_DECONVOLUTION = auto()
    REPEATED_SIZE_CAST = auto()
    DROPPED_RESULT = auto()
    SHARED_MEMORY = auto()
    KERNEL_REUSE = auto()
    UNBATCHED_PRODUCT = auto()
    SHAPE_CHANGE_LEAK = auto()
    UNFORESEEN = auto()


@dataclass(frozen=True)
class Gpus:
    least: ComputeCapability
    without: tuple[ComputeCapability, ...] = ()

    def has(self, gpu: ComputeCapability) -> bool:
        return gpu >= self.least and gpu not in self.without


@dataclass(frozen=True)
class Capabilities:
    strong_typing: bool
    """Without it, a network is written in FP32, and the builder is told where FP16 is allowed."""
    jit: bool
    """Kernels are compiled at load, so a build takes seconds and no GPU. Else it times them."""
    plugins: bool
    int8: bool
    cumulative: bool
    """Whether it has a layer for a running sum."""
    scratch_by_shape: bool
    """Without it, a context always takes the memory of its optimization profile's largest shape."""
    shared_profiles: bool
    """Whether contexts may share an optimization profile in a plan that didn't ask for that."""
    max_elements: int | None
    """Of any tensor, at a profile's largest shape."""
    fuses_packing: bool
    """Without it, a change to or from the packed layout is a layer, and few rewrites pay."""
    gpus: Gpus
    targets: tuple[ComputeCapability, ...]
    """What it can build for with no such GPU. A plan leaves out Turing unless that is named."""
    cudnn_plugins: tuple[str, ...]
    """Its own plugins that need cuDNN 8. It doesn't bring that, and Blackwell can't run it."""
    loads_elsewhere: bool
    """Whether Triton's TensorRT backend and Ultralytics load its plans."""
    faults: Fault


_ONLY_IN_CLASSIC = Fault.SQUEEZED_BROADCAST | Fault.INFINITE_CONSTANT
_ONLY_IN_8 = Fault.LONE_PRODUCT | Fault.VOLUME_NORM | Fault.HELD_NORM
CLASSIC_8 = Capabilities(
    strong_typing=False,
    jit=False,
    plugins=True,
    int8=True,
    cumulative=False,
    scratch_by_shape=False,
    shared_profiles=False,
    max_elements=2**31 - 1,
    fuses_packing=False,
    gpus=Gpus((6, 0), (*_BLACKWELL_IN_RACKS, (12, 0), (12, 1))),
    targets=(),
    cudnn_plugins=(),
    loads_elsewhere=True,
    faults=Fault.PADDING_INTO_CONCAT | _ONLY_IN_CLASSIC | _ONLY_IN_8,
)
_CLASSIC_9 = replace(
    CLASSIC_8, strong_typing=True, faults=CLASSIC_8.faults & ~_ONLY_IN_8 | Fault.BF16_DECONVOLUTION
)
_CLASSIC_10 = replace(
    _CLASSIC_9,
    shared_profiles=True,
    gpus=replace(CLASSIC_8.gpus, least=(7, 0)),
    cudnn_plugins=("InstanceNormalization_TRT", "GroupNormalizationPlugin"),
)
RTX_1_6 = Capabilities(
    strong_typing=True,
    jit=True,
    plugins=False,
    int8=False,
    cumulative=True,
    scratch_by_shape=True,
    shared_profiles=True,
    max_elements=None,
    fuses_packing=True,
    gpus=Gpus(TURING, (*_BLACKWELL_IN_RACKS, (8, 7))),
    targets=(TURING, (8, 0), (8, 6), (8, 9), (12, 0), (12, 1)),
    cudnn_plugins=(),
    loads_elsewhere=False,
    faults=~(_ONLY_IN_CLASSIC | _ONLY_IN_8),
)
_TABLE: dict[str, dict[tuple[int, ...], Capabilities]] = {
    "classic": {
        (): CLASSIC_8,
        (9,): _CLASSIC_9,
        (10,): _CLASSIC_10,
        (10, 5): replace(_CLASSIC_10, gpus=replace(CLASSIC_8.gpus, least=TURING)),
        (10, 8): replace(_CLASSIC_10, gpus=Gpus(TURING), cumulative=True),
        (10, 10): replace(_CLASSIC_10, gpus=Gpus(TURING), cumulative=True, scratch_by_shape=True),
    },
    "rtx": {
        (): RTX_1_6,
        (1, 7): replace(RTX_1_6, gpus=Gpus(TURING, (*RTX_1_6.gpus.without, *_DATA_CENTRE))),
    },
}
"""By the kind of TensorRT, and the version from which a row holds."""


def capabilities_of(kind: str, version: tuple[int, ...] = ()) -> Capabilities:
    rows = _TABLE[kind]
    return rows[max(first for first in rows if first <= version)]
