"""Runner: a model as a pipeline sees it, with the sizes and the batches that it takes."""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError
from trtdsl.graph.size import Shape, maximum
from trtdsl.graph.spec import Precision, show
from trtdsl.network import Network
from trtdsl.program.shapes import Range
from trtdsl.vision.channels import ports_of
from trtdsl.vision.fitting import only_input
from trtdsl.vision.gpu_tiles import in_bands
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.runs import GpuRun, Ports, ReferenceRun, Run
from trtdsl.vision.sizes import engine_sizes, fitting_size, is_strided, scale_of
from trtdsl.vision.tiles import blended, engine_tile
from trtdsl.vision.tiling import Tiling

_ANY_FRAME = (1, 1), (1080, 1920), (16384, 16384)
_WHOLE_FRAME = (1, 1), (512, 512), (2048, 2048)
"""For a model that sees frames at their own size. Larger ones are tiled."""
_TILE, _OVERLAP = (1024, 1024), 0.25


class Runner(ABC):
    least_batch: int
    batch: int
    """The one that it is tuned for."""
    is_opaque = False
    """Whether it is an engine that says nothing of its network."""

    def __init__(self, model: Network | Engine) -> None:
        self.takes_frames = bool(model.metadata.get("frames"))
        self._input = only_input(ports_of(model)[0], {})
        self.channels = 3 if self.takes_frames else int(self._input.shape[1])

    @abstractmethod
    def start(self) -> Run: ...

    @abstractmethod
    def fitting(self, size: Shape) -> Shape:
        """The least height and width, from `size` up, that it takes."""

    @abstractmethod
    def takes(self, size: Sequence[int]) -> bool:
        """Whether it takes this much in one piece."""

    @abstractmethod
    def scale(self, fed: Sequence[int], made: Sequence[int]) -> float:
        """The size of its output over that of its input, of which these are the shapes."""

    @abstractmethod
    def tile(self, size: tuple[int, ...]) -> tuple[int, ...]: ...

    def tiled(self, run: Run, x: Any) -> Iterator[Any]:
        """The blended output for one image, in bands of rows."""
        tiling = Tiling.even(x.shape[2:], self.tile(x.shape[2:]), _OVERLAP)
        if isinstance(run, GpuRun):
            return in_bands(run, x, tiling, self.least_batch)
        return iter([blended(run.model, x, tiling, self.least_batch)])


class EngineRunner(Runner):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._engine, self._ports = engine, Ports(engine)
        self.least_batch = min(each.min[0] for each in self._input.ranges)
        self.batch = self._input.ranges[0].opt[0]
        self.is_opaque = executor_of(engine).program.description.bounds is None
        self._sizes = engine_sizes(engine)

    def start(self) -> Run:
        return GpuRun(self._ports)

    def fitting(self, size: Shape) -> Shape:
        axes = zip(size, self._sizes, strict=True)
        return tuple(maximum((n + step - 1) // step * step, low) for n, (low, _, step) in axes)

    def takes(self, size: Sequence[int]) -> bool:
        axes = zip(self.fitting(tuple(size)), self._sizes, strict=True)
        return all(int(n) <= high for n, (_, high, _) in axes)

    def scale(self, fed: Sequence[int], made: Sequence[int]) -> float:
        if -1 not in self._input.shape[2:]:
            return made[2] / fed[2]
        if made[2] >= fed[2] and made[2] % fed[2] == 0:
            return made[2] // fed[2]
        stride = round(fed[2] / made[2])
        if stride < 2 or not all(map(is_strided, made[2:], fed[2:])):
            raise TrtDslError(
                f"The engine makes {show(tuple(made))} of {show(tuple(fed))}, which doesn't tell "
                "where its output lies in the image. Give the Network, or build with --frames."
            )
        return 1 / stride

    def tile(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return engine_tile(self._engine, size)


class NetworkRunner(Runner):
    """With no precision it runs on the reference. Otherwise its engine is built when first run."""

    def __init__(
        self, net: Network, recipe: Recipe, precision: Precision | None, verify: bool
    ) -> None:
        super().__init__(net)
        self._net, self._recipe, self._precision, self._verify = net, recipe, precision, verify
        batch = self._input.shape[0]
        self.least_batch = self.batch = batch if isinstance(batch, int) else 1
        self._ports: Ports | None = None
        self._lock = threading.Lock()

    def start(self) -> Run:
        if self._precision is None:
            return ReferenceRun(self._net)
        with self._lock:
            if self._ports is None:
                shapes = self.shapes()
                engine = self._net.build_engine(shapes, self._precision, verify=self._verify)
                self._ports = Ports(engine)
        return GpuRun(self._ports)

    def shapes(self) -> Range:
        recipe = self._recipe
        sizes: Sequence[Shape] = _WHOLE_FRAME if recipe.is_dense and not recipe.size else _ANY_FRAME
        if self.takes_frames:
            return Range(*((self.batch, *size, 3) for size in sizes))  # type: ignore[arg-type]
        sizes = [tuple(recipe.size)] * 3 if recipe.size else sizes
        steps = [1, 1]
        if recipe.is_dense:
            sizes = list(map(self.fitting, sizes))
            above = self.fitting(tuple(n + 1 for n in sizes[2]))
            steps = [max(int(a - b), 1) for a, b in zip(above, sizes[2], strict=True)]
        low, usual, high = ((self.batch, self.channels, *map(int, size)) for size in sizes)
        return Range(low, usual, high, (1, 1, *steps))

    def fitting(self, size: Shape) -> Shape:
        return fitting_size(self._net, size)

    def takes(self, size: Sequence[int]) -> bool:
        return size[0] <= self._most[0] and size[1] <= self._most[1]

    def scale(self, fed: Sequence[int], made: Sequence[int]) -> float:
        return self._scale

    def tile(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(int, self.fitting(_TILE)))

    @functools.cached_property
    def _most(self) -> tuple[int, ...]:
        return tuple(map(int, self.fitting(_WHOLE_FRAME[2])))

    @functools.cached_property
    def _scale(self) -> float:
        return scale_of(self._net)
