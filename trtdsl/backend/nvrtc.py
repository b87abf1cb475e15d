"""Compiling CUDA C with NVRTC, which needs neither a GPU nor the toolkit."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.backend.capabilities import ComputeCapability
from trtdsl.cache import CacheEntry
from trtdsl.errors import TrtDslError
from trtdsl.optional import cuda_core, pip_install

C_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "int32": "int",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
}
FOR_CUDA_12 = pip_install("cuda-bindings<13", "nvidia-cuda-nvrtc-cu12")

_CHECK = """
#line 1 "the check of its parameters"
struct __half; struct __nv_bfloat16;
namespace trtdsl {{
template <class T> struct bare {{ using type = T; }};
template <class T> struct bare<const T*> {{ using type = T*; }};
template <class... T> struct list {{}};
template <class... T> __device__ list<typename bare<T>::type...> parameters(void (*)(T...));
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
}}
static_assert(trtdsl::same<decltype(trtdsl::parameters({entry})),
                           decltype(trtdsl::parameters((void (*)({types})) 0))>, "{mark}");
"""
_MARK = "trtdsl: other parameters"


@dataclass(frozen=True)
class Cubin:
    code: bytes
    symbol: bytes


@functools.lru_cache(256)
def compile_kernel(
    source: str, entry: str, parameters: Sequence[str], capability: ComputeCapability
) -> Cubin:
    """Raises unless the function `entry` takes exactly `parameters`, give or take `const`.

    It gives a cubin, as a driver refuses PTX from an NVRTC that is newer than itself.
    """
    types = ", ".join(parameters)
    text = source + _CHECK.format(entry=entry, types=types, mark=_MARK)
    cached = CacheEntry("cubins", text, capability, _version())
    if not (content := cached.read()):
        cached.write(content := _compiled(text, entry, types, capability))
    symbol, _, code = content.partition(b"\0")
    return Cubin(code, symbol)


def _compiled(text: str, entry: str, types: str, capability: ComputeCapability) -> bytes:
    from cuda.pathfinder import find_nvidia_header_directory

    headers = [find_nvidia_header_directory(part) for part in ("cudart", "cccl")]
    options = cuda_core().ProgramOptions(
        name="kernel.cu",
        arch="sm_{}{}".format(*capability),
        std="c++17",
        include_path=[folder for folder in headers if folder],
    )
    try:
        program = cuda_core().Program(text, "c++", options)
        made = program.compile("cubin", name_expressions=[entry])
    except Exception as error:  # cuda.core keeps its class private
        raise TrtDslError(_explained(str(error), entry, types)) from None
    return bytes(made.symbol_mapping[entry]) + b"\0" + bytes(made.code)


def _explained(log: str, entry: str, types: str) -> str:
    if "--gpu-architecture" in log:
        return f"NVRTC {_version()[0]} can't compile for this GPU. For an older card: {FOR_CUDA_12}"
    own = log.partition("log:")[2].partition("the check of its parameters")[0].strip()
    if "error" in own:
        return f"The kernel doesn't compile:\n{own}"
    if _MARK in log and "lowered name lookup" not in log:
        return f"The kernel must be declared as: __global__ void {entry}({types})"
    return f"The source has no __global__ function {entry!r}. Give its name as name=."


@functools.cache
def _version() -> tuple[int, ...]:
    try:
        return tuple(importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()[1:])
    except RuntimeError:
        is_old = importlib.import_module("cuda.bindings").__version__.startswith("12.")
        remedy = FOR_CUDA_12 if is_old else pip_install("nvidia-cuda-nvrtc")
        raise TrtDslError(f"CUDA kernels need NVRTC, which is not installed: {remedy}") from None
