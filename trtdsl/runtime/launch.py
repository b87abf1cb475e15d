"""Loading a CUDA kernel, and launching it with its parameters laid out beforehand."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

from trtdsl.backend.nvrtc import FOR_CUDA_12, Cubin
from trtdsl.errors import TrtDslError
from trtdsl.runtime.cuda import CudaError, Gpu, OutOfMemoryError, call

_MAX_GRID = (2**31 - 1, 65535, 65535)
_SLOT = 8


@functools.cache
def load_kernel(cubin: Cubin, gpu: Gpu) -> Any:
    """It stays loaded for as long as the process lives."""
    with gpu.context:
        try:
            module = call("cuModuleLoadData", cubin.code)
        except OutOfMemoryError:
            raise
        except CudaError as error:
            raise TrtDslError(
                f"The driver can't load a kernel. {error} If it is older than 580: {FOR_CUDA_12}"
            ) from None
        return call("cuModuleGetFunction", module, cubin.symbol)


class Launch:
    """For one thread at a time."""

    def __init__(
        self,
        name: str,
        function: Any,
        grid: Sequence[int],
        block: Sequence[int],
        pointers: int,
        scalars: Sequence[float],
    ) -> None:
        grid, block = ((*sizes, 1, 1)[:3] for sizes in (grid, block))
        too_large = [n for n in scalars if isinstance(n, int) and not -(2**31) <= n < 2**31]
        if too_large or not all(0 < a <= b for a, b in zip(grid, _MAX_GRID, strict=True)):
            raise TrtDslError(
                f"The kernel {name!r} can't have the grid {grid} and the scalars {tuple(scalars)}. "
                f"A grid is at most {_MAX_GRID}, and an int has 32 bits. Use a smaller input."
            )
        self._values = (ctypes.c_uint64 * (pointers + len(scalars)))()
        for index, value in enumerate(scalars, pointers):
            form = "<f" if isinstance(value, float) else "<i"
            struct.pack_into(form, self._values, index * _SLOT, value)
        start = ctypes.addressof(self._values)
        self._places = (ctypes.c_uint64 * len(self._values))(
            *range(start, start + len(self._values) * _SLOT, _SLOT)
        )
        self._head = function, *grid, *block, 0

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self._values[: len(addresses)] = [*addresses]
        call("cuLaunchKernel", *self._head, stream, ctypes.addressof(self._places), 0)
