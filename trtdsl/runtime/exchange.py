"""Taking arrays of each library in, and making results of the same kind."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from trtdsl.arrays import Array, numpy_type, to_numpy
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import check_dtype
from trtdsl.graph.spec import DType
from trtdsl.optional import cuda_core, is_torch_tensor, torch
from trtdsl.runtime.cuda import LEGACY_STREAM, Gpu, OutOfMemoryError, call, driver
from trtdsl.runtime.memory import DeviceArray
from trtdsl.runtime.streams import context_of

_CUDA_DEVICES = (2, 13)
"""DLPack's codes for device and managed memory."""

Allocate: TypeAlias = Callable[[Gpu, tuple[int, ...], str], tuple[Any, int]]
"""Makes an empty result on the GPU. Returns it and its address."""


@dataclass(frozen=True)
class OnDevice:
    """Contiguous data on the GPU, which is ready once `stream` gets this far."""

    address: int
    shape: tuple[int, ...]
    stream: int
    owner: Any


@dataclass(frozen=True)
class Library:
    """How results go back to a caller whose data is on the GPU."""

    allocate: Allocate
    is_ordered: bool
    """Whether it frees memory in stream order, so that a call may return before the GPU is done."""


def device_library(value: Any) -> Library | None:
    """None if `value` is on the host."""
    if is_torch_tensor(value):
        return _TORCH if value.is_cuda else None
    if isinstance(value, np.ndarray):
        return None
    if type(value).__module__.startswith("pycuda."):
        return _PYCUDA
    is_dlpack = (
        hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICES
    )
    return _OTHER if is_dlpack or hasattr(value, "__cuda_array_interface__") else None


def as_torchs_stream(stream: int, values: Iterable[Any]) -> AbstractContextManager[Any]:
    """Has PyTorch convert inputs, and allocate and free memory, in the order of `stream`."""
    devices = [x.device for x in values if is_torch_tensor(x) and x.is_cuda]
    if not devices:
        return nullcontext()
    if stream in (0, LEGACY_STREAM):
        return torch.cuda.stream(torch.cuda.default_stream(devices[0]))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, devices[0]))  # type: ignore[no-untyped-call]


def take_host(name: str, value: Any, dtype: str) -> Array:
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TrtDslError(f"The input {name!r} is not an array ({error}). Give one.") from None
    check_dtype(name, array.dtype, cast(DType, dtype))
    return array


def take_device(
    name: str, value: Any, dtype: str, gpu: Gpu, stream: int | None
) -> OnDevice | Array:
    """The data where it lies, if it is contiguous and of the right type. Otherwise a copy."""
    if is_torch_tensor(value):
        return _take_torch(name, value, dtype, gpu, stream)
    if interface := getattr(value, "__cuda_array_interface__", None):
        address, shape = interface["data"][0], tuple(interface["shape"])
        given, strides = np.dtype(interface["typestr"]), interface.get("strides")
        stream = (interface.get("stream") or LEGACY_STREAM) if stream is None else stream
    else:
        stream = stream or LEGACY_STREAM
        value = _view_of(name, value, stream)
        address, shape, given = value.ptr, tuple(value.shape), value.dtype
        strides = value.strides and [step * given.itemsize for step in value.strides]
    check_dtype(name, given, cast(DType, dtype))
    ordinal = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    is_unknown, index = driver().cuPointerGetAttribute(ordinal, int(address))
    if not is_unknown and index != gpu.index:
        raise TrtDslError(f"The input {name!r} is on GPU {index}. Move it to GPU {gpu.index}.")
    packed = _packed(shape, given)
    strides = packed if strides is None else strides
    is_packed = all(n <= 1 or a == b for n, a, b in zip(shape, strides, packed, strict=True))
    data = OnDevice(int(address), shape, stream, value)
    return data if is_packed and given == numpy_type(dtype) else download(data, given, gpu, strides)


def _packed(shape: Sequence[int], dtype: np.dtype[Any]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]


def _view_of(name: str, value: Any, stream: int) -> Any:
    try:
        view = cuda_core(".utils").StridedMemoryView.from_dlpack(value, stream)
        numpy_type(view.dtype.name)
    except (TypeError, BufferError, NotImplementedError) as error:
        raise TrtDslError(f"The input {name!r} can't be read ({error}). Convert it.") from None
    return view


def _take_torch(name: str, x: Any, dtype: str, gpu: Gpu, stream: int | None) -> OnDevice:
    if x.get_device() != gpu.index:
        raise TrtDslError(f"The input {name!r} is on {x.device}. Move it to cuda:{gpu.index}.")
    wanted = getattr(torch, dtype)
    if x.dtype != wanted or not x.is_contiguous():
        check_dtype(name, numpy_type(str(x.dtype).removeprefix("torch.")), cast(DType, dtype))
        x = x.detach().to(wanted).contiguous()
    stream = torch.cuda.current_stream(gpu.index).cuda_stream if stream is None else stream
    return OnDevice(x.data_ptr(), tuple(x.shape), stream, x)


def download(data: OnDevice, dtype: np.dtype[Any], gpu: Gpu, strides: Sequence[int] = ()) -> Array:
    strides = strides or _packed(data.shape, dtype)
    spans = [(size - 1) * stride for size, stride in zip(data.shape, strides, strict=True)]
    low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    raw = np.empty(high - low + dtype.itemsize, np.uint8)
    with context_of(data.stream, gpu):
        call("cuStreamSynchronize", data.stream)
        call("cuMemcpyDtoH", raw.ctypes.data, data.address + low, raw.nbytes)
    return np.ndarray(data.shape, dtype, raw, -low, strides)


def _torch_result(gpu: Gpu, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    try:
        result = torch.empty(shape, dtype=getattr(torch, dtype), device=gpu.index)
    except torch.cuda.OutOfMemoryError:
        raise OutOfMemoryError(
            "The GPU has no memory left for the result. Use a smaller batch."
        ) from None
    return result, result.data_ptr()


def _pycuda_result(gpu: Gpu, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    result = importlib.import_module("pycuda.gpuarray").empty(shape, numpy_type(dtype))
    return result, result.ptr


def _own_result(gpu: Gpu, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    result = DeviceArray(gpu, shape, numpy_type(dtype))
    return result, result.__cuda_array_interface__["data"][0]


_TORCH = Library(_torch_result, is_ordered=True)
_PYCUDA = Library(_pycuda_result, is_ordered=True)
_OTHER = Library(_own_result, is_ordered=False)
