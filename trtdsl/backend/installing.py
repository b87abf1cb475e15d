"""Which TensorRT suits a machine, and the command that installs it."""

import importlib
import importlib.metadata
import platform
from contextlib import suppress
from dataclasses import dataclass

from trtdsl.backend.capabilities import TURING, ComputeCapability, capabilities_of
from trtdsl.optional import pip_install

PACKAGES = {"classic": "tensorrt", "rtx": "tensorrt-rtx"}
_RTX = "1.6.1.120"
_LAST_CLASSIC = {(7, 0): "tensorrt==8.6.1.post1", (7, 5): "tensorrt-cu12==10.4.0"}
"""The last release for cards below each compute capability."""
CUDA_12 = ("cuda-bindings<13", "nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12")
"""What takes the place of the CUDA 13 packages that come with trtdsl."""
_JETPACK = (
    "sudo apt install python3-libnvinfer, and use a virtual environment made with "
    "--system-site-packages"
)


@dataclass(frozen=True)
class Machine:
    system: str
    """As in "Linux x86_64"."""
    is_jetson: bool = False
    cuda: tuple[int, int] | None = None
    """The newest CUDA that the driver supports."""
    gpu: ComputeCapability | None = None

    @property
    def kind(self) -> str:
        """The kind of TensorRT to take, where the user has no wish."""
        has_rtx = self.system in ("Linux x86_64", "Windows AMD64")
        runs = self.gpu is None or capabilities_of("rtx").gpus.has(self.gpu)
        return "rtx" if has_rtx and runs else "classic"

    @property
    def needs_cuda_12(self) -> bool:
        """CUDA 13 has dropped the cards before Turing."""
        return bool((self.cuda and self.cuda < (13, 0)) or (self.gpu and self.gpu < TURING))

    def remedy(self, kind: str | None = None) -> str:
        """What gives it a working TensorRT: of that kind, if there is one."""
        if self.is_jetson:
            return _JETPACK
        if self.system.startswith("Darwin") or (self.gpu and self.gpu < (6, 0)):
            return "use Linux or Windows, with an NVIDIA GPU of compute capability 6.0 or above"
        if self.cuda and self.cuda < (12, 0):
            return "update the NVIDIA driver to 580 or newer"
        cuda, others = (12, CUDA_12) if self.needs_cuda_12 else (13, ())
        if self.kind == "rtx" and kind != "classic":
            return pip_install(f"tensorrt-rtx-cu{cuda}=={_RTX}", *others)
        older = [last for limit, last in _LAST_CLASSIC.items() if self.gpu and self.gpu < limit]
        if older:
            return pip_install(older[0], *others)
        return pip_install(f"tensorrt-cu{cuda}", *others, "--upgrade")

    def misfit_of_bindings(self, version: str) -> str:
        """Why that version of cuda-bindings doesn't do, and the remedy. Empty if it does."""
        if not self.needs_cuda_12 or version.startswith("12."):
            return ""
        packages = CUDA_12[:1] if self.is_jetson else CUDA_12  # JetPack has the others
        return (
            f"cuda-bindings {version} is too new for this driver or card. To fix that: "
            + pip_install(*packages)
        )


def this_machine(device: int = 0) -> Machine:
    """It starts CUDA, so is for messages."""
    cuda = gpu = None
    with suppress(RuntimeError, OSError, ImportError):  # with no driver
        driver = importlib.import_module("cuda.bindings.driver")
        if version := driver.cuDriverGetVersion()[1]:
            cuda = version // 1000, version % 1000 // 10
        driver.cuInit(0)
        name = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{}".format
        parts = (getattr(driver.CUdevice_attribute, name(part)) for part in ("MAJOR", "MINOR"))
        (failed, major), (_, minor) = (driver.cuDeviceGetAttribute(part, device) for part in parts)
        gpu = None if failed else (major, minor)
    system = f"{platform.system()} {platform.machine()}"
    return Machine(system, "tegra" in platform.release(), cuda, gpu)


def cuda_of(kind: str) -> int | None:
    """The CUDA that pip's TensorRT is built for. An older one is installed over the default."""
    for major in (11, 12, 13):
        with suppress(importlib.metadata.PackageNotFoundError):
            importlib.metadata.version(f"{PACKAGES[kind]}-cu{major}-libs")
            return major
    return None
