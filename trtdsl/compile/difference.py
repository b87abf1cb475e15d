"""How far a result is from the expected one, and how far rounding may take it."""

import math

import numpy as np

from trtdsl.arrays import Array
from trtdsl.compile.options import Options
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import PRECISIONS
from trtdsl.passes import is_quantised

_TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 1e-1}
_CHUNK = 2**15
"""How many elements are compared at a time, so that they stay in the CPU's cache."""
_ENOUGH = 32
"""Fewer elements than that may all be near a threshold."""


def usual_tolerance(graph: Graph, options: Options) -> float:
    """The relative error that rounding accounts for, in the graph's coarsest precision."""
    kinds: list[str] = [node.precision or options.precision for node in graph.nodes]
    types = {spec.dtype for node in graph.layers if node.inputs for spec in node.specs}
    kinds += [kind for kind in ("fp16", "bf16") if PRECISIONS[kind] in types]
    kinds += ["int8"] * is_quantised(graph)
    return max(_TOLERANCES["tf32" if k == "fp32" and options.tf32 else k] for k in kinds)


def difference(result: Array, expected: Array) -> float:
    """The relative L2 error, or for whole numbers the share of them that differ."""
    if result.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "biu":
        return float(np.mean(result != expected))
    errors = sizes = 0.0
    flat = result.reshape(-1), expected.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        a, b = (array[start : start + _CHUNK].astype(np.float64) for array in flat)
        if not (finite := np.isfinite(b)).all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return math.inf
            a, b = a[finite], b[finite]
        errors, sizes = errors + np.square(a - b).sum(), sizes + np.square(b).sum()
    return math.sqrt(errors / max(sizes, 1e-60)) if math.isfinite(errors) else math.inf


def error_of(result: Array, expected: Array) -> float:
    """As `difference`, but a mask is also wrong if most of its foreground is, however small."""
    error = difference(result, expected)
    if expected.dtype.kind not in "biu" or not 0 < error < 1:
        return error
    if (is_rare := expected != np.median(expected.astype(np.int64))).sum() < _ENOUGH:
        return error
    return max(error, difference(result[is_rare], expected[is_rare]) - 0.5)
