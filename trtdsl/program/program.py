"""Program: what runs for one shape, or for one range of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from trtdsl.backend.capabilities import capabilities_of
from trtdsl.backend.release import kind_of
from trtdsl.program.description import Description, read_description
from trtdsl.program.shapes import InputShapes
from trtdsl.program.stages import KernelStage, Stages, is_staged, unpack_stages


@dataclass(frozen=True, eq=False)
class Program:
    plan: bytes = field(repr=False)
    """TensorRT's or, for a program with CUDA kernels, its packed stages."""
    description: Description
    gpu: str = ""
    """The GPU that it was checked on, or that `kernels` are for. Empty if there was none."""
    kernels: bytes = field(default=b"", repr=False)
    """What TensorRT-RTX compiled for it, where that came in a bundle."""

    @staticmethod
    def of(plan: bytes, gpu: str = "", kernels: bytes = b"") -> Program:
        return Program(plan, read_description(plan), gpu, kernels)

    @property
    def shapes(self) -> InputShapes:
        """Of its inputs, if it is known to take no others. Otherwise empty."""
        shapes = tuple(port.shape for port in self.description.inputs.values())
        return () if any(-1 in shape for shape in shapes) else shapes

    @cached_property
    def stages(self) -> Stages | None:
        return unpack_stages(self.plan) if is_staged(self.plan) else None

    @property
    def kernel_names(self) -> list[str]:
        steps = self.stages.steps if self.stages else ()
        return [step.entry for step in steps if isinstance(step, KernelStage)]

    @property
    def has_dynamic_plan(self) -> bool:
        """Whether a build for fixed shapes would be faster. Kernels gain nothing from one."""
        if self.stages is None:
            return not self.shapes
        return any(not Program.of(plan).shapes for plan in self.stages.plans)

    @property
    def is_jit(self) -> bool:
        plans = self.stages.plans if self.stages else [self.plan]
        return any(capabilities_of(kind_of(plan)).jit for plan in plans)

    def with_metadata(self, metadata: Mapping[str, Any]) -> Program:
        return replace(self, description=replace(self.description, metadata=metadata))
