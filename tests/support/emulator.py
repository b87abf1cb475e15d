"""Running a CUDA kernel's own source on the CPU with a fibre for each thread."""

import contextlib
import ctypes
import functools
import struct
import subprocess
import tempfile
from unittest import mock

import torch

from trtdsl.ops.kernel_layer import Kernel

BEFORE = r"""
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, fibres[1024];
static int running;
void __syncthreads() { swapcontext(&fibres[running], &scheduler); }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T atomicAdd(T* at, T x) { T old = *at; *at += x; return old; }
template <class T> T atomicMin(T* at, T x) { T old = *at; *at = min(old, x); return old; }
float __fmul_rn(float a, float b) { return a * b; }
float rsqrtf(float x) { return 1 / sqrtf(x); }
unsigned __float_as_uint(float x) { unsigned bits; memcpy(&bits, &x, 4); return bits; }
"""
AFTER = r"""
static unsigned long long* values;
static bool done[1024];
template <class T> T next(int& at) { T x; memcpy(&x, values + at++, sizeof x); return x; }
struct Call { template <class... T> Call(void (*f)(T...), T... x) { f(x...); } };
template <class... T> void call(void (*f)(T...)) { int at = 0; Call{f, next<T>(at)...}; }
static void thread() { call(ENTRY); done[running] = true; }

extern "C" void launch(unsigned long long* given, dim3* sizes, bool waits) {
  static char stacks[1024][1 << 15];
  values = given, gridDim = sizes[0], blockDim = sizes[1];
  int threads = blockDim.x * blockDim.y * blockDim.z;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    for (int i = 0; i < threads; ++i) {
      done[i] = false;
      if (!waits) continue;
      getcontext(&fibres[i]);
      fibres[i].uc_stack = {stacks[i], 0, sizeof stacks[i]}, fibres[i].uc_link = &scheduler;
      makecontext(&fibres[i], thread, 0);
    }
    for (bool goes_on = true; goes_on;) {
      goes_on = false;
      for (unsigned i = threads; i--;) {  // backwards, so that nothing relies on the order
        if (done[running = i]) continue;
        threadIdx = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
        waits ? (void)swapcontext(&scheduler, &fibres[i]) : thread();
        goes_on |= !done[i];
      }
    }
  }
}
"""
HALVES = {
    "#include <cuda_fp16.h>": "using __half = _Float16;",
    "#include <cuda_bf16.h>": "",
}


@functools.cache
def _compiled(source, entry):
    for header, stand_in in HALVES.items():
        source = source.replace(header, stand_in)
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-xc++", "-"]
        text = BEFORE + source + AFTER.replace("ENTRY", entry)
        subprocess.run([*command, "-o", f"{folder}/k.so"], input=text, text=True, check=True)
        return ctypes.PyDLL(f"{folder}/k.so")  # which keeps the GIL, so launches take turns


def _run(op, *tensors):
    inputs = [x.contiguous() for x in tensors[: -op.results]]
    results = [torch.full(y.shape, 99).to(y.dtype) for y in tensors[-op.results :]]
    if op.in_place:
        results[0] = inputs[0].clone()
    values = [struct.pack("<Q", x.data_ptr()) for x in (*inputs, *results)]
    values += [struct.pack("<f4x" if isinstance(x, float) else "<i4x", x) for x in op.scalars]
    sizes = struct.pack("<6I", *(*op.grid, 1, 1)[:3], *(*op.block, 1, 1)[:3])
    _compiled(op.source, op.entry).launch(b"".join(values), sizes, "__syncthreads" in op.source)
    return results


@contextlib.contextmanager
def emulating():
    """`evaluate` then gives what each kernel computes, and not what its plain form does."""
    with mock.patch.object(Kernel, "reference", _run):
        yield
