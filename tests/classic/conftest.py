import pytest

from trtdsl.backend.release import find_release
from trtdsl.runtime.cuda import find_gpu


@pytest.fixture(scope="package", autouse=True)
def _kernel_library():
    """Classic TensorRT takes seconds to load it for a builder, unless another is alive."""
    release, context = find_release("classic"), find_gpu(0).context
    with context:
        builder = release.trt.Builder(release.logger)
    yield
    with context:
        del builder
