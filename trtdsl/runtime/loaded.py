"""A program on a GPU, and its usual form: one plan that has been deserialised."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.backend.installing import this_machine
from trtdsl.backend.log import errors_logged
from trtdsl.backend.plugins import check_cudnn
from trtdsl.backend.release import release_for
from trtdsl.errors import FaultError, TrtDslError
from trtdsl.program.description import Description
from trtdsl.program.plan_file import written_by
from trtdsl.program.program import Program
from trtdsl.program.shapes import Port, Range
from trtdsl.runtime.cuda import Gpu
from trtdsl.runtime.failures import failure, is_out_of_memory
from trtdsl.runtime.kernel_cache import KernelCache, kernel_cache_of


class Loaded(ABC):
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    def __init__(self, description: Description, gpu: Gpu) -> None:
        self.description, self.gpu = description, gpu
        self.caches: list[KernelCache] = []
        """Of what TensorRT-RTX compiles for its plans."""
        self.can_capture = not description.has_loop
        self.wants_graphs = self.needs_alignment = True
        self.shares_ranges = True
        """Whether contexts may share a range. In TensorRT 8, that takes a flag at the build."""
        self.is_unloaded = False
        self.is_captured = False
        """Whether a CUDA graph of the user's runs it, so that it has to stay on the GPU."""

    @property
    @abstractmethod
    def plans(self) -> list[LoadedPlan]: ...

    @abstractmethod
    def make_spare_contexts(self, count: int) -> None:
        """For a program of fixed shapes."""

    @abstractmethod
    def layer_names(self) -> list[str]: ...

    @abstractmethod
    def close(self) -> None: ...


class LoadedPlan(Loaded):
    def __init__(self, program: Program, gpu: Gpu, is_stage: bool = False) -> None:
        plan, description, release = program.plan, program.description, release_for(program.plan)
        super().__init__(description, gpu)
        self.release = release
        self.kernels = kernel_cache_of(plan, release, gpu) if release.capabilities.jit else None
        self.caches = [self.kernels] if self.kernels else []
        self.lock = self.kernels.lock if self.kernels else threading.RLock()
        """Held for each call into TensorRT: RTX crashes if two contexts compile kernels at once."""
        self.shares_ranges = release.capabilities.shared_profiles or bool(description.release)
        self._bundled_kernels = program.kernels if program.gpu == str(gpu) else b""
        self._spare_contexts: list[Any] = []
        self._in_use: list[Any] = []
        self._configs: dict[bool, Any] = {}
        """By whether they let TensorRT-RTX compile kernels for each shape."""
        with gpu.context, errors_logged() as errors:
            registered = (
                {creator.name for creator in release.creators()}
                if release.capabilities.plugins
                else set()
            )
            if missing := [name for name, *_ in description.plugins if name not in registered]:
                raise TrtDslError(_needs_plugin(missing[0]))
            check_cudnn(release.capabilities, (n for n, *_ in description.plugins), gpu.capability)
            self._runtime = release.trt.Runtime(release.logger)
            self.engine = self._runtime.deserialize_cuda_engine(plan)
            if self.engine is None:
                raise failure(self._why_not(plan, errors), errors)
        self.inputs, self.outputs = self._ports()
        for name in () if is_stage else (*self.inputs, *self.outputs):
            if (form := self.engine.get_tensor_format(name).name) != "LINEAR":
                raise TrtDslError(
                    f"The engine's {name!r} has the format {form}. Build it with linear formats."
                )

    @property
    def plans(self) -> list[LoadedPlan]:
        return [self]

    def may_specialise(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether kernels that are compiled for these shapes would be safe to reuse."""
        if self.kernels is None:
            return True
        least = self.description.specialised_from
        return least is not None and all(
            size >= least
            for name, shape in shapes.items()
            for size, declared in zip(shape[1:], self.inputs[name].shape[1:], strict=True)
            if declared == -1
        )

    def new_context(self, specialise: bool) -> Any:
        with self.lock, errors_logged() as errors:
            if self._spare_contexts:
                return self._spare_contexts.pop()
            if self.kernels and specialise not in self._configs:
                self._configs[specialise] = self.release.new_runtime_config(self.engine, specialise)
                config = self._configs[specialise]
                self._in_use.append(self.kernels.attach_to(config, self._bundled_kernels))
            context = self.release.new_context(self.engine, self._configs.get(specialise))
        if context is None:
            raise failure(
                f"{self.release} can't prepare the engine for {self.gpu}. If the GPU is short of "
                "memory, free some.",
                errors,
                FaultError,
            )
        return context

    def make_spare_contexts(self, count: int) -> None:
        self._spare_contexts = [self.new_context(True) for _ in range(count)]

    def layer_names(self) -> list[str]:
        with self.gpu.context:
            inspector = self.engine.create_engine_inspector()
            one_line = self.release.trt.LayerInformationFormat.ONELINE
            layers = range(self.engine.num_layers)
            return [inspector.get_layer_information(index, one_line).strip() for index in layers]

    def close(self) -> None:
        with self.gpu.context:
            del self._spare_contexts, self._configs, self._in_use, self.engine, self._runtime

    def _ports(self) -> tuple[dict[str, Port], dict[str, Port]]:
        inputs, outputs = {}, {}
        for index in range(self.engine.num_io_tensors):
            name = self.engine.get_tensor_name(index)
            dtype = self.release.dtype_name(self.engine.get_tensor_dtype(name))
            shape = tuple(self.engine.get_tensor_shape(name))
            if self.engine.get_tensor_mode(name) == self.release.trt.TensorIOMode.OUTPUT:
                outputs[name] = Port(dtype, shape)
                continue
            count = self.engine.num_optimization_profiles
            profile = self.engine.get_tensor_profile_shape
            corners = [profile(name, n) if -1 in shape else [shape] * 3 for n in range(count)]
            ranges = tuple(Range(*map(tuple, three)) for three in corners)
            inputs[name] = Port(dtype, shape, ranges, (1,) * len(shape))
        return inputs, outputs

    def _why_not(self, plan: bytes, errors: list[str]) -> str:
        problem, about = f"{self.release} can't load this engine on {self.gpu}.", self.description
        if found := re.search(r"(?:not|Cannot) find plugin:? (\w+)", " ".join(errors)):
            return _needs_plugin(found[1])
        if is_out_of_memory(errors):
            return f"{problem} The GPU is out of memory. Close other engines or programs."
        if misfit := self.release.misfit(this_machine(self.gpu.index)):
            return misfit
        if (maker := about.release or written_by(plan)) and not maker.startswith(str(self.release)):
            return f"{problem} It was built by {maker}. Build it again here."
        if about.gpu not in ("", str(self.gpu)):
            return f"{problem} It was built for {about.gpu}. Build it again here."
        if self.release.is_for_other_gpus(self._runtime, plan):
            return f"{problem} It was built for another compute capability. Build it again here."
        return f"{problem} It is damaged, or for another GPU. Build it again here."


def _needs_plugin(name: str) -> str:
    return (
        f"This engine needs the plugin {name!r}, which isn't registered. Call "
        "trtdsl.plugins.load_library or register first, or give --plugin-library."
    )
