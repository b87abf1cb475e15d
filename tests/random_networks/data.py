"""The seeded numbers that random networks are written with."""

import math

import numpy as np

from trtdsl import load_weights

HALVE = """__global__ void halve(const float* x, float* y, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = x[at] / 2;
}"""


def W(seed, *shape):
    """Weights that keep the signal's size."""
    values = np.random.default_rng(seed).standard_normal(shape)
    return (values / math.sqrt(math.prod(shape[1:]))).astype(np.float32)


def C(seed, *shape):
    """A constant that every precision holds exactly."""
    return np.asarray(np.random.default_rng(seed).integers(-128, 129, shape) / 64, np.float32)


def P(seed, *shape):
    """A positive one."""
    return np.abs(C(seed, *shape)) + np.float32(0.5)


def N(seed, high, *shape):
    """Indices."""
    return np.random.default_rng(seed).integers(0, high, shape)


def M(path, **arrays):
    """A module of a checkpoint."""
    return load_weights({f"{path}.{k}": v for k, v in arrays.items() if v is not None}) / path


def X(seed, shape, dtype):
    """An input, which FP16 holds exactly."""
    generator = np.random.default_rng(seed)
    if dtype == "uint8":
        return generator.integers(0, 256, shape).astype(dtype)
    return generator.standard_normal(shape).astype(np.float16).astype(dtype)
