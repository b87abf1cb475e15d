"""The precisions and shapes in which each built-in model runs on the GPU."""

import pytest
import torch

in_four_ways = pytest.mark.parametrize(
    ("precision", "dynamic"),
    [(precision, dynamic) for precision in ("fp32", "fp16") for dynamic in (False, True)],
)
guesses_allowed = pytest.mark.filterwarnings("ignore:The state dict of .* Assumed")


def inputs_like(x, dynamic):
    """`x`, and a larger one for a dynamic engine: TensorRT-RTX has kernels for each shape."""
    larger = len(x) + 1, x.shape[1], *(size + 64 for size in x.shape[2:])
    return [x, torch.rand(larger)] if dynamic else [x]


def with_slow(names, slow):
    """Parameters, of which those in `slow` are marked."""
    assert set(slow) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def on_new_pytorch(case):
    """A parameter that torch.export captures in PyTorch 2.14, and not in 2.11."""
    is_old = torch.__version__ < "2.14"
    return pytest.param(case, marks=pytest.mark.skipif(is_old, reason="it needs PyTorch 2.14"))
