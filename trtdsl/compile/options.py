"""Options: all that a build takes besides the graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from trtdsl.arrays import Array
from trtdsl.backend.capabilities import TURING, ComputeCapability
from trtdsl.backend.release import Release, find_release
from trtdsl.compile.profiles import Profile
from trtdsl.errors import NoGpuError, TrtDslError, check_choice
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.passes.speed import SPEEDUPS, default_speedups
from trtdsl.passes.target import Target
from trtdsl.runtime.cuda import Gpu, find_gpu, has_gpu

Rewrites: TypeAlias = bool | str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `Network.build_engine`, as plain data. `pipeline.resolve` completes them."""

    precision: Precision = "fp16"
    tf32: bool = True
    verify: bool = True
    rewrites: Rewrites = True
    refittable: bool = False
    cache: bool = True
    tensorrt: str | None = None
    device: int = 0
    optimization_level: int = 3
    compute_capability: str | None = None
    profiles: Sequence[Profile] = ()
    in_fp32: tuple[str, ...] | None = None
    """The layers whose values don't fit FP16. None until they have been looked for."""
    is_plain: bool = False
    """Whether the program must be one plan."""
    is_cautious: bool = False
    """Whether to build the slow form that avoids most of TensorRT-RTX's faults."""
    channels_last: Sequence[str] = ()
    """The ports that have that format, in a plan between kernels."""
    example: Mapping[str, Array] | None = field(default=None, compare=False)
    """Inputs of the user's, on which the engine is checked."""

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PRECISIONS)
        if type(level := self.optimization_level) is not int or not 0 <= level <= 5:
            raise TrtDslError(f"optimization_level must be 0 to 5, not {level!r}.")
        for flag in ("tf32", "verify", "refittable", "cache"):
            object.__setattr__(self, flag, bool(getattr(self, flag)))
        if (given := self.rewrites) is not True and given != "tune":
            names = (given,) if isinstance(given, str) else tuple(given or ())
            for name in names:
                check_choice("Besides True, False and 'tune', a rewrite", name, SPEEDUPS)
            object.__setattr__(self, "rewrites", names)

    @property
    def release(self) -> Release:
        return find_release(self.tensorrt)

    def target_for(self, graph: Graph) -> Target:
        capabilities = self.release.capabilities
        usual = tuple(default_speedups(capabilities, self.precision, graph))
        speedups = self.rewrites if isinstance(self.rewrites, tuple) else usual
        return Target(self.precision, self.tf32, speedups, capabilities, self.is_cautious)

    @property
    def builder_gpu(self) -> Gpu | None:
        """The GPU that the builder times kernels on, where the release does that."""
        if self.release.capabilities.jit:
            return None
        try:
            return find_gpu(self.device)
        except NoGpuError as error:
            raise NoGpuError(
                f'{self.release} builds on a GPU; with tensorrt="rtx", or TRTDSL_TENSORRT=rtx, '
                f"none is needed. {error}"
            ) from None

    @property
    def target_gpu(self) -> ComputeCapability | None:
        """The one compute capability that the plan is for, where a release must be told."""
        targets = {"{}.{}".format(*gpu): gpu for gpu in self.release.capabilities.targets}
        if self.compute_capability is None:
            return TURING if targets and self._local_gpu == TURING else None
        if not targets:
            raise TrtDslError(
                f"{self.release} builds for the GPU that it runs on. Leave out compute_capability, "
                "and build on that card."
            )
        check_choice("compute_capability", str(self.compute_capability), targets)
        return targets[str(self.compute_capability)]

    @property
    def runs_here(self) -> bool:
        return has_gpu() and (not self.compute_capability or self.target_gpu == self._local_gpu)

    @property
    def verifies(self) -> bool:
        return self.verify and self.runs_here

    @property
    def _local_gpu(self) -> ComputeCapability | None:
        return find_gpu(self.device).capability if has_gpu(self.device) else None

    @property
    def builder_context(self) -> AbstractContextManager[None]:
        return gpu.context if (gpu := self.builder_gpu) else nullcontext()

    @property
    def deciding(self) -> Options:
        """With defaults for those that leave the plan as it is."""
        profiles = tuple(self.profiles)
        return replace(self, verify=True, cache=True, device=0, example=None, profiles=profiles)
