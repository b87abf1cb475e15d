"""Build TensorRT engines from checkpoints and model files, layer by layer, with no ONNX parser."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtdsl import layers, models, ops, plugins, sizes, vision, volumes
    from trtdsl.compare import Report, compare
    from trtdsl.deploy.triton import export_triton
    from trtdsl.deploy.ultralytics import export_ultralytics
    from trtdsl.engine import Engine, load_engine
    from trtdsl.errors import NoGpuError, TrtDslError, TrtDslWarning
    from trtdsl.frontends.onnx import from_onnx
    from trtdsl.graph.layer import Layer
    from trtdsl.graph.scope import scope
    from trtdsl.graph.tensor import Tensor
    from trtdsl.importer import converter, from_torch
    from trtdsl.int8 import quantize, rank_layers
    from trtdsl.network import Network, load_network
    from trtdsl.program.shapes import Range
    from trtdsl.specializer.dispatcher import ProgramInfo
    from trtdsl.validation import Validation, validate
    from trtdsl.version import __version__
    from trtdsl.weights import Weights, load_weights

__all__ = [
    "Engine",
    "Layer",
    "Network",
    "NoGpuError",
    "ProgramInfo",
    "Range",
    "Report",
    "Tensor",
    "TrtDslError",
    "TrtDslWarning",
    "Validation",
    "Weights",
    "__version__",
    "compare",
    "converter",
    "export_triton",
    "export_ultralytics",
    "from_onnx",
    "from_torch",
    "layers",
    "load_engine",
    "load_network",
    "load_weights",
    "models",
    "ops",
    "plugins",
    "quantize",
    "rank_layers",
    "scope",
    "sizes",
    "validate",
    "vision",
    "volumes",
]

_HOMES = {
    "Engine": "engine",
    "Layer": "graph.layer",
    "Network": "network",
    "NoGpuError": "errors",
    "ProgramInfo": "specializer.dispatcher",
    "Range": "program.shapes",
    "Report": "compare",
    "Tensor": "graph.tensor",
    "TrtDslError": "errors",
    "TrtDslWarning": "errors",
    "Validation": "validation",
    "Weights": "weights",
    "__version__": "version",
    "compare": "compare",
    "converter": "importer",
    "export_triton": "deploy.triton",
    "export_ultralytics": "deploy.ultralytics",
    "from_onnx": "frontends.onnx",
    "from_torch": "importer",
    "load_engine": "engine",
    "load_network": "network",
    "load_weights": "weights",
    "quantize": "int8",
    "rank_layers": "int8",
    "scope": "graph.scope",
    "validate": "validation",
}
"""Where each public name is defined. The others in `__all__` are modules."""


class _Package(ModuleType):
    """Imports each name at its first use, so that importing the package takes no time."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'trtdsl' has no attribute {name!r}")
        module = importlib.import_module(f"trtdsl.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in _HOMES and isinstance(value, ModuleType)):  # `compare` is a folder too
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package

# Pickles look for Engine and Range in these modules, where they were first released.
for _former in ("runtime.engine", "build", "build.ranges"):
    sys.modules[f"{__name__}.{_former}"] = sys.modules[__name__]
