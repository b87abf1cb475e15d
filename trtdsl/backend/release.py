"""The installed TensorRTs, and the calls that their releases spell differently."""

import functools
import importlib
import os
from dataclasses import dataclass
from typing import Any

from trtdsl.arrays import is_bfloat16
from trtdsl.backend.capabilities import Capabilities, ComputeCapability, capabilities_of
from trtdsl.backend.installing import Machine, cuda_of, this_machine
from trtdsl.backend.log import make_logger
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.optional import is_installed

NAMES = {"classic": "TensorRT", "rtx": "TensorRT-RTX"}
_MODULES = {"classic": "tensorrt", "rtx": "tensorrt_rtx"}


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    trt: Any
    logger: Any
    kind: str
    """Either "classic" or "rtx"."""

    def __repr__(self) -> str:
        return f"{NAMES[self.kind]} {self.trt.__version__}"

    @functools.cached_property
    def capabilities(self) -> Capabilities:
        major, minor, *_ = self.trt.__version__.split(".")
        return capabilities_of(self.kind, (int(major), int(minor)))

    def misfit(self, machine: Machine) -> str:
        """Why it can't run engines on that machine, and the remedy. Empty if nothing is known."""
        if machine.gpu and not self.capabilities.gpus.has(machine.gpu):
            cause = "doesn't run on cards of compute capability {}.{}".format(*machine.gpu)
        elif machine.cuda and (needed := cuda_of(self.kind) or 0) > machine.cuda[0]:
            cause = "is built for CUDA {}, and the driver has {}.{}".format(needed, *machine.cuda)
        else:
            return ""
        return f"{self} {cause}. To fix that: {machine.remedy(self.kind)}"

    def has_type(self, name: str) -> bool:
        return hasattr(self.trt, name)

    def dtype(self, name: str) -> Any:
        if not self.has_type(name):
            raise TrtDslError(f"{self} has no {name}. Use another precision, or a newer TensorRT.")
        return getattr(self.trt, name)

    def port_type(self, name: str) -> Any:
        """The type that an input or output of the network has in the engine."""
        return "int32" if name == "int64" and not self.has_type(name) else name

    def dtype_name(self, dtype: Any) -> str:
        names = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}
        return names.get(dtype.name, str(dtype.name).lower())

    # Building

    def new_network(self, builder: Any) -> Any:
        flag = "STRONGLY_TYPED" if self.capabilities.strong_typing else "EXPLICIT_BATCH"
        member = (
            None if self.kind == "rtx" else getattr(self.trt.NetworkDefinitionCreationFlag, flag)
        )
        return builder.create_network(0 if member is None else 1 << int(member))

    def weights(self, array: Any) -> Any:
        if is_bfloat16(array.dtype):
            return self.trt.Weights(self.dtype("bfloat16"), array.ctypes.data, array.size)
        return self.trt.Weights(array.reshape(-1))

    def configure(self, config: Any, tf32: bool, fp16: bool, int8: bool, refittable: bool) -> None:
        wanted = {"TF32": tf32, "REFIT": refittable}
        if not self.capabilities.strong_typing:
            wanted |= {"FP16": fp16, "INT8": int8, "OBEY_PRECISION_CONSTRAINTS": True}
            config.set_preview_feature(self.trt.PreviewFeature.PROFILE_SHARING_0806, True)
        if self.kind == "classic" and self.capabilities.scratch_by_shape:
            config.set_preview_feature(
                self.trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True
            )
        for name, is_on in wanted.items():
            (config.set_flag if is_on else config.clear_flag)(getattr(self.trt.BuilderFlag, name))

    def set_target(self, config: Any, target: ComputeCapability) -> None:
        config.num_compute_capabilities = 1
        name = "SM{}{}".format(*target)
        config.set_compute_capability(getattr(self.trt.ComputeCapability, name), 0)

    def use_timings(self, config: Any, stored: bytes) -> Any:
        """A timing cache to keep until the build ends: an empty one, if `stored` is refused."""
        timings = config.create_timing_cache(stored)
        if timings is None or not config.set_timing_cache(timings, False):
            config.set_timing_cache(timings := config.create_timing_cache(b""), False)
        return timings

    def keep_in_fp32(self, layer: Any, has_loop: bool) -> None:
        """Stop a weakly typed builder from computing the layer in FP16.

        It may give a held shuffle FP16 input, and then fail to compile the fused layers round it.
        It goes on to their FP32 form, unless they include a loop. So where the network has one,
        shuffles take the type of their input.
        """
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        kinds = self.trt.LayerType
        is_exempt = layer.type in (kinds.CONSTANT, kinds.SHAPE, kinds.PLUGIN_V2, kinds.RECURRENCE)
        is_exempt |= has_loop and layer.type == kinds.SHUFFLE
        if not is_exempt and outputs and outputs[0].dtype == self.trt.float32:
            if layer.type not in (kinds.CAST, kinds.IDENTITY):
                layer.precision = self.trt.float32
            layer.set_output_type(0, self.trt.float32)

    def add_arange(self, net: Any) -> Any:
        linspace = self.trt.FillOperation.LINSPACE
        if self.capabilities.strong_typing:
            return net.add_fill([0], linspace, self.trt.int32)
        layer = net.add_fill([0], linspace)
        layer.set_output_type(0, self.trt.int32)
        return layer

    def add_normalization(self, net: Any) -> tuple[Any, bool]:
        """The method, and whether it takes a scale for each channel even where there are groups."""
        if hasattr(net, "add_normalization_v2"):
            return net.add_normalization_v2, True
        return net.add_normalization, False

    def add_int8_pair(self, net: Any, x: Any, scale: Any) -> tuple[Any, Any]:
        """A quantize layer, and the dequantize layer after it."""
        there, back = ([self.trt.int8], [x.dtype]) if self.capabilities.strong_typing else ([], [])
        first = net.add_quantize(x, scale, *there)
        return first, net.add_dequantize(first.get_output(0), scale, *back)

    # Plugins

    @functools.cached_property
    def plugin_registry(self) -> Any:
        """With the standard plugins in it, which a plan that uses one can't load without."""
        self.trt.init_libnvinfer_plugins(self.logger, "")
        return self.trt.get_plugin_registry()

    def creators(self) -> list[Any]:
        registry = self.plugin_registry
        has_all = hasattr(registry, "all_creators")
        return list(registry.all_creators if has_all else registry.plugin_creator_list)

    def is_v3(self, creator: Any) -> bool:
        return isinstance(creator, getattr(self.trt, "IPluginCreatorV3One", ()))

    # Running

    def new_context(self, engine: Any, runtime_config: Any) -> Any:
        """A context with no memory of its own."""
        if runtime_config is not None:
            return engine.create_execution_context(runtime_config)
        if hasattr(self.trt, "ExecutionContextAllocationStrategy"):
            strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            return engine.create_execution_context(strategy)
        return engine.create_execution_context_without_device_memory()

    def is_for_other_gpus(self, runtime: Any, plan: bytes) -> bool:
        """Whether the plan's header leaves out the current GPU."""
        if not self.capabilities.targets:
            return False
        _, faults = runtime.get_engine_validity(plan)
        return bool(faults & int(self.trt.EngineInvalidityDiagnostics.UNSUPPORTED_CC))

    def new_runtime_config(self, engine: Any, specialise: bool) -> Any:
        trt, config = self.trt, engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        # The default swaps kernels in later, which a CUDA graph and a verification would miss.
        ways = trt.DynamicShapesKernelSpecializationStrategy
        way = ways.EAGER if specialise else ways.NONE
        config.dynamic_shapes_kernel_specialization_strategy = way
        return config

    def scratch_size(self, engine: Any, context: Any) -> int:
        if hasattr(context, "update_device_memory_size_for_shapes"):
            return int(context.update_device_memory_size_for_shapes())
        return int(engine.device_memory_size)

    def set_scratch(self, context: Any, address: int, size: int) -> None:
        if hasattr(context, "set_device_memory"):
            context.set_device_memory(address, size)
        else:
            context.device_memory = address


def find_release(kind: str | None = None) -> Release:
    """`kind` is "classic" or "rtx": by default TRTDSL_TENSORRT, or classic if it is installed."""
    kind = kind or os.environ.get("TRTDSL_TENSORRT")
    kind = kind or ("classic" if _has_classic() else "rtx")
    check_choice("The choice of TensorRT", kind, _MODULES)
    return _imported(kind)


def kind_of(plan: bytes) -> str:
    """The kind of TensorRT that wrote the plan."""
    return "rtx" if plan.startswith(b"vtrt") else "classic"


def release_for(plan: bytes) -> Release:
    kind = kind_of(plan)
    try:
        return find_release(kind)
    except TrtDslError as error:
        maker = "TensorRT-RTX" if kind == "rtx" else "classic TensorRT"
        raise TrtDslError(
            f"This engine needs {maker}, or must be built again here. {error}"
        ) from None


def _has_classic() -> bool:
    """A file or folder of the user's own may have its name."""
    return is_installed(_MODULES["classic"]) and hasattr(_module("classic"), "Builder")


@functools.cache
def _imported(kind: str) -> Release:
    if not hasattr(trt := _module(kind), "Builder"):
        raise TrtDslError(
            f"{trt.__file__ or next(iter(trt.__path__))} is not {NAMES[kind]}, but has its name. "
            f"Rename it, and if need be: {this_machine().remedy(kind)}"
        )
    return Release(trt, make_logger(trt), kind)


def _module(kind: str) -> Any:
    try:
        return importlib.import_module(_MODULES[kind])
    except (ImportError, OSError) as error:
        raise TrtDslError(
            f"{_MODULES[kind]} can't be imported ({error}). To get a TensorRT: "
            f"{this_machine().remedy(kind)}"
        ) from None
