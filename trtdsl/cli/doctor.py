"""`trtdsl doctor`."""

import importlib.metadata
import platform
from collections.abc import Callable

import numpy as np
import typer

from trtdsl import ops
from trtdsl.backend.release import find_release
from trtdsl.engine import Engine
from trtdsl.errors import NoGpuError, TrtDslError
from trtdsl.network import Network
from trtdsl.runtime.cuda import driver_version, find_gpu
from trtdsl.version import __version__

_EXTRAS = {
    "torch": "evaluate, checking new engines, and from_torch. Install: pip install torch",
    "onnxscript": "comparing with the ONNX parser. Install: pip install 'trtdsl[compare]'",
    "pycuda": "PyCUDA arrays. Install: pip install 'trtdsl[pycuda]'",
}


def doctor() -> None:
    _row("trtdsl", f"{__version__} on Python {platform.python_version()}")
    for package, use in _EXTRAS.items():
        try:
            _row(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            _row(package, f"not installed. It is only needed for {use}")
    checks: dict[str, Callable[[], str]] = {
        "TensorRT": lambda: str(find_release()),
        "GPU": lambda: f"{find_gpu()}, {find_gpu().memory / 2**30:.0f} GiB",
        "Driver": lambda: f"supports CUDA {driver_version()}",
        "Building": lambda: f"works ({_engine().precision})",
        "Running": _run,
    }
    problems: list[TrtDslError] = []
    for name, check in checks.items():
        try:
            _row(name, check())
        except TrtDslError as error:
            _row(name, "no: see above" if str(error) in map(str, problems) else f"no. {error}")
            problems.append(error)
    if not all(isinstance(problem, NoGpuError) for problem in problems):
        raise typer.Exit(1)


def _row(name: str, text: str) -> None:
    print(f"{name:<11} {text}")


def _engine() -> Engine:
    net = Network()
    net.output("y", ops.conv2d(net.input("x", (1, 8, 4, 4)), np.ones((8, 8, 1, 1))))
    return net.build_engine(verify=False)


def _run() -> str:
    if not (_engine()(np.ones((1, 8, 4, 4))) == 8).all():
        raise TrtDslError("A trivial engine gives wrong results. Update the driver and TensorRT.")
    return "works"
