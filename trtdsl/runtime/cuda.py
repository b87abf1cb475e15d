"""The CUDA driver: finding a GPU, and calling into its primary context."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import Any

from trtdsl.errors import NoGpuError, TrtDslError
from trtdsl.optional import pip_install

LEGACY_STREAM = 1
"""The handle of the default stream of whichever context is current."""


class CudaError(TrtDslError):
    pass


class OutOfMemoryError(CudaError):
    pass


@functools.cache
def driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def call(function: str, *arguments: Any) -> Any:
    """Call the driver, and return what it gives besides its status."""
    try:
        status, *results = getattr(driver(), function)(*arguments)
    except RuntimeError as error:
        if function == "cuInit":
            raise
        raise CudaError(
            f"The driver is too old for this cuda-bindings ({error}). Update it, or: "
            + pip_install("cuda-bindings<13")
        ) from None
    if status:
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError(
                "The GPU is out of memory. Use a smaller batch or image, close other engines, or "
                "call torch.cuda.empty_cache()."
            )
        raise CudaError(f"CUDA failed with {status.name} in {function}.")
    return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Context:
    """A CUDA context, which is current inside a `with` block. The caller's is put back after."""

    handle: Any

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *_: object) -> None:
        driver().cuCtxPopCurrent()


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    memory: int

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"

    @functools.cached_property
    def context(self) -> Context:
        """The primary context, which PyTorch uses too."""
        return Context(call("cuDevicePrimaryCtxRetain", self.index))


@functools.cache
def find_gpu(index: int = 0) -> Gpu:
    try:
        call("cuInit", 0)
        count = call("cuDeviceGetCount")
    except (CudaError, RuntimeError, OSError, ImportError) as error:
        cause = str(error) if isinstance(error, CudaError) else "No NVIDIA driver is installed."
        raise NoGpuError(
            f"There is no GPU to run the engine on. {cause} Run it on a machine with an NVIDIA "
            "GPU, or use Network.evaluate, which needs none."
        ) from None
    if not 0 <= index < count:
        raise NoGpuError(f"There is no GPU {index}: this machine has {count}, counted from 0.")
    attributes = driver().CUdevice_attribute
    major, minor = (
        call("cuDeviceGetAttribute", attribute, index)
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    name = call("cuDeviceGetName", 256, index).partition(b"\0")[0].decode()
    return Gpu(index, name, (major, minor), call("cuDeviceTotalMem", index))


def has_gpu(index: int = 0) -> bool:
    try:
        find_gpu(index)
    except NoGpuError:
        return False
    return True


def gpu_name(index: int) -> str:
    """Empty on a machine with no GPU."""
    return str(find_gpu(index)) if has_gpu() else ""
