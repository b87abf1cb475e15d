"""What the tests on classic TensorRT share. This module needs no PyTorch."""

from pathlib import Path

import pytest

from trtdsl.optional import is_installed

WEIGHTS = Path(__file__).parents[2] / "weights"
QUICK = {"tensorrt": "classic", "optimization_level": 0, "tf32": False}
NEEDS_CLASSIC = [
    pytest.mark.gpu,
    pytest.mark.skipif(not is_installed("tensorrt"), reason="classic TensorRT isn't installed"),
]
ON_CLASSIC = [
    *NEEDS_CLASSIC,
    pytest.mark.filterwarnings("ignore:The (engine's results|outputs .*) are not checked"),
]
