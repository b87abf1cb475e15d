"""Stopping `trtdsl` at any moment leaves its output as it was."""

import signal
import subprocess
import sys
import time

from tests.support.checks import ROOT

_SLOW_MODEL = """
import threading, time
import numpy as np
from trtdsl import Network, ops

def _announce():
    while not any(t.name.startswith("trtdsl-builder") for t in threading.enumerate()):
        time.sleep(0.01)
    print("building", flush=True)

def slow() -> Network:
    threading.Thread(target=_announce, daemon=True).start()
    net = Network()
    x = net.input("x", ("n", 8, "h", "w"))
    for _ in range(1500):
        x = x + ops.relu(ops.conv2d(x, np.random.rand(8, 8, 3, 3), padding=1))
    net.output("y", x)
    return net
"""

_KILLED_WHILE_WRITING = """
import os, signal, sys, trtdsl.cli
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
trtdsl.cli.main(sys.argv[1:])
"""


def test_ctrl_c_stops_a_build(tmp_path):
    (model := tmp_path / "slow.py").write_text(_SLOW_MODEL)
    (output := tmp_path / "old.engine").write_text("before")
    with subprocess.Popen(
        [sys.executable, "-m", "trtdsl", "build", model, "-o", output, "--precision", "bf16"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "building\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=10)
    assert (process.returncode, errors.strip(), output.read_text()) == (130, "", "before")


def test_a_kill_leaves_the_old_output(tmp_path):
    (output := tmp_path / "old").write_text("before")
    arguments = ["extract", ROOT / "weights/textures.safetensors", "-o", output]
    done = subprocess.run([sys.executable, "-c", _KILLED_WHILE_WRITING, *arguments], cwd=ROOT)
    assert (done.returncode, output.read_text()) == (-signal.SIGKILL, "before")
