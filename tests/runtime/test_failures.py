import pytest

from trtdsl.errors import FaultError
from trtdsl.runtime.cuda import OutOfMemoryError
from trtdsl.runtime.failures import failure


@pytest.mark.parametrize(
    ("logged", "kind"),
    [
        ("Error Code 2: OutOfMemory (Requested size was 4096 bytes.)", OutOfMemoryError),
        ("Error Code 1: Cuda Runtime (out of memory)", OutOfMemoryError),
        ("Error Code 1: Myelin (CUDA error 2 loading a module.)", OutOfMemoryError),
        ("Error Code 1: Myelin (CUDA error 222 loading a module.)", FaultError),
        ("Error Code 2: Internal Error (Assertion failed.)", FaultError),
    ],
)
def test_a_full_gpu_is_no_fault(logged, kind):
    error = failure("It failed.", [logged], FaultError)
    assert type(error) is kind
    assert logged in str(error)
