"""Device memory and pinned host memory, freed when dropped."""

from __future__ import annotations

import ctypes
import math
import platform
import weakref
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.runtime.cuda import Gpu, call, driver

ALIGNMENT = 512
"""The most that TensorRT needs of an address, which is for scratch memory."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Buffer:
    """Memory that only grows. Growing moves it, and loses what it held."""

    def __init__(self, gpu: Gpu, *, pinned: bool = False) -> None:
        self.address = self.size = 0
        self._gpu, self._pinned = gpu, pinned
        self._free: Any = lambda: None

    def reserve(self, size: int) -> int:
        if size > self.size:
            self.free()
            with self._gpu.context:
                address = (
                    call("cuMemHostAlloc", size, 0) if self._pinned else call("cuMemAlloc", size)
                )
            self.address, self.size = int(address), size
            self._free = weakref.finalize(self, _free, self._gpu, self.address, self._pinned)
            self._free.atexit = False
        return self.address

    def free(self) -> None:
        self._free()
        self.address = self.size = 0

    def view(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Pinned memory as an array, valid until the buffer next grows."""
        size = math.prod(shape) * dtype.itemsize
        raw = (ctypes.c_char * size).from_address(self.reserve(size))
        return np.ndarray(shape, dtype, memoryview(raw))


def _free(gpu: Gpu, address: int, pinned: bool) -> None:
    with gpu.context:
        (driver().cuMemFreeHost if pinned else driver().cuMemFree)(address)


def trim_heap() -> None:
    """What a plan's contexts free is too scattered for glibc to give it back unasked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class DeviceArray:
    """A result on the GPU, for `cupy.asarray`, `torch.as_tensor` or `numpy.asarray` to take."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._gpu, self._buffer = gpu, Buffer(gpu)
        self._buffer.reserve(math.prod(shape) * dtype.itemsize)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self._buffer.address, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.empty(self.shape, self.dtype)
        with self._gpu.context:
            call("cuMemcpyDtoH", array.ctypes.data, self._buffer.address, array.nbytes)
        return array if dtype is None else array.astype(dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} {self.dtype}>"
