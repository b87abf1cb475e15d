import subprocess
import sys

import numpy as np
import pytest

from tests.support.checks import ROOT
from trtdsl.runtime import staging

FRAMES = np.random.default_rng(0).integers(256, size=(2, 541, 961, 3), dtype=np.uint8)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "source",
    [FRAMES, FRAMES[:1, ..., ::-1], FRAMES.transpose(0, 3, 1, 2), FRAMES[0, 0], np.array(7)],
    ids=["whole", "flipped", "transposed", "small", "scalar"],
)
def test_each_part_is_reported_once_it_is_in_place(source, dtype, monkeypatch):
    monkeypatch.setattr(staging, "_MOST_PARTS", 7)
    target, sent = np.zeros(source.shape, dtype), []
    raw = target.reshape(-1).view(np.uint8)
    staging.copy(target, source, lambda at, size: sent.append(raw[at : at + size].tobytes()))
    assert b"".join(sent) == source.astype(dtype).tobytes()
    assert (len(sent) > 1) == (source.size > 10**6)


_AFTER_THE_MAIN_THREAD = """
import threading, numpy
from trtdsl.runtime import staging

def late():
    threading.main_thread().join()
    staging.copy(target := numpy.zeros(10**6), numpy.ones(10**6))
    print(target.min())

threading.Thread(target=late).start()
"""


def test_a_thread_that_outlives_the_main_one():
    command = [sys.executable, "-c", _AFTER_THE_MAIN_THREAD]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "1.0\n"
