import os
import subprocess
import sys

import pytest

from tests.support.checks import ROOT
from trtdsl.optional import is_installed

SCRIPT = """
from trtdsl.backend.release import find_release
print(find_release(), flush=True)
find_release("classic")
"""


@pytest.mark.skipif(is_installed("tensorrt"), reason="classic TensorRT is installed")
@pytest.mark.parametrize("file", ["tensorrt/notes.txt", "tensorrt/__init__.py", "tensorrt.py"])
def test_the_users_own_tensorrt_is_not_taken_for_nvidias(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env, text=True, capture_output=True
    )
    assert run.stdout.startswith("TensorRT-RTX 1.")
    assert f"TrtDslError: {tmp_path / 'tensorrt'}" in run.stderr
    assert "pip install tensorrt" in run.stderr
