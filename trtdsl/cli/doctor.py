"""`trtdsl doctor`."""

import importlib.metadata
import platform
from collections.abc import Callable

import numpy as np
import typer

from trtdsl import ops
from trtdsl.backend.installing import Machine, this_machine
from trtdsl.backend.release import find_release
from trtdsl.engine import Engine
from trtdsl.errors import NoGpuError, TrtDslError
from trtdsl.network import Network
from trtdsl.optional import pip_install
from trtdsl.runtime.cuda import find_gpu
from trtdsl.version import __version__

_EXTRAS = {
    "torch": "evaluate, checking new engines, and from_torch",
    "onnx": "ONNX files",
    "onnxscript": "comparing with the ONNX parser",
    "h5py": "Keras files",
}


def doctor() -> None:
    machine = this_machine()
    _row("trtdsl", f"{__version__} on Python {platform.python_version()}, {machine.system}")
    for package, use in _EXTRAS.items():
        try:
            _row(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            _row(package, f"not installed. It is only needed for {use}: {pip_install(package)}")
    checks: dict[str, Callable[[], str]] = {
        "GPU": lambda: f"{find_gpu()}, {find_gpu().memory / 2**30:.0f} GiB",
        "Driver": lambda: "supports CUDA {}.{}".format(*machine.cuda) if machine.cuda else "none",
        "TensorRT": lambda: _tensorrt(machine),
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
            if name == "TensorRT":
                break
    if not all(isinstance(problem, NoGpuError) for problem in problems):
        raise typer.Exit(1)


def _row(name: str, text: str) -> None:
    print(f"{name:<11} {text}")


def _tensorrt(machine: Machine) -> str:
    release = find_release()
    bindings = importlib.metadata.version("cuda-bindings")
    if misfit := release.misfit(machine) or machine.misfit_of_bindings(bindings):
        raise TrtDslError(misfit)
    return str(release)


def _engine() -> Engine:
    net = Network()
    net.output("y", ops.conv2d(net.input("x", (1, 8, 4, 4)), np.ones((8, 8, 1, 1))))
    return net.build_engine(verify=False)


def _run() -> str:
    if not (_engine()(np.ones((1, 8, 4, 4))) == 8).all():
        raise TrtDslError("A trivial engine gives wrong results. Update the driver and TensorRT.")
    return "works"
