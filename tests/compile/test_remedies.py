"""The advice for failures of TensorRT 8.6's builder, which only a GPU can bring about."""

import pytest

from trtdsl.compile.options import Options
from trtdsl.compile.plan import _remedy

NO_KERNEL = "Could not find any implementation for node {ForeignNode[conv.1/2...conv.2.relu]}."


@pytest.mark.parametrize(("tried", "other"), [("fp16", "fp32"), ("bf16", "fp32"), ("fp32", "fp16")])
def test_a_missing_kernel_names_a_precision_that_was_not_tried(tried, other):
    assert f'precision="{other}"' in _remedy(Options(precision=tried), [NO_KERNEL])


def test_a_full_gpu_is_not_blamed_on_the_precision():
    assert _remedy(Options(), ["Cuda Runtime (out of memory)", NO_KERNEL]) == ""
