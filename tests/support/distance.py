"""The tests' measure of error. It needs no PyTorch, which tests/classic lacks."""

import math

import numpy as np


def relative_error(result, expected):
    """The relative L2 error, or the share of whole numbers that differ.

    It is written apart from trtdsl's own measure, so that a fault there can't pass a test.
    """
    assert result.shape == expected.shape
    if expected.dtype.kind in "biu":
        return np.count_nonzero(result != expected) / expected.size
    a, b = (x.astype(np.float64).ravel() for x in (result, expected))
    finite = np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    wrong, size = (math.sqrt(np.square(x).sum()) for x in (a[finite] - b[finite], b[finite]))
    return math.inf if math.isnan(wrong) else wrong / max(size, 1e-30)
