"""Run: one pass of some frames through steps and a model, on the GPU or on the reference."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from trtdsl import kernels, ops
from trtdsl.arrays import Array, to_numpy
from trtdsl.backend.nvrtc import C_TYPES
from trtdsl.engine import Engine, dispatcher_of
from trtdsl.graph.binding import check_dtype
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.size import product
from trtdsl.graph.spec import FLOATS, as_dtype
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network, graph_of
from trtdsl.program.shapes import check_shape
from trtdsl.runtime.chain import Chain, Held, Rows
from trtdsl.vision.channels import (
    TO_FIRST,
    TO_LAST,
    channels_last_outputs,
    is_channels_last,
    ports_of,
)
from trtdsl.vision.steps import Step

BYTE, FLOAT = np.dtype(np.uint8), np.dtype(np.float32)


class Run(Protocol):
    """A context manager. Its values have a shape and a dtype, and last until their label recurs."""

    def __enter__(self) -> Any: ...

    def __exit__(self, *_: object) -> None: ...

    def put(
        self, label: Hashable, items: Sequence[Any], dtype: np.dtype[Any], rows: Rows | None = None
    ) -> Any:
        """The items, stacked. With `rows`, no others will be read."""

    def sized(self, *shape: int) -> Any:
        """A value of bytes for a step that needs nothing of it but its shape."""

    def rows(self, value: Any, index: int) -> Any:
        """One item of a batch, as a batch."""

    def step(self, label: Hashable, step: Step, *inputs: Any) -> dict[str, Any]: ...

    def model(self, x: Any) -> dict[str, Any]:
        """Floats go in and come out in FP32, and maps with their channels first."""

    def get(self, values: Mapping[str, Any]) -> dict[str, Array]: ...


class ReferenceRun:
    def __init__(self, net: Network) -> None:
        self._graph = graph_of(net)

    def __enter__(self) -> ReferenceRun:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def put(
        self, label: Hashable, items: Sequence[Any], dtype: np.dtype[Any], rows: Rows | None = None
    ) -> Array:
        return np.stack(items).astype(dtype, copy=False)

    def sized(self, *shape: int) -> Array:
        return np.zeros(shape, BYTE)

    def rows(self, value: Array, index: int) -> Array:
        return value[index : index + 1]

    def step(self, label: Hashable, step: Step, *inputs: Array) -> dict[str, Array]:
        return step(inputs, functools.partial(self._evaluate, step.graph))

    def model(self, x: Array) -> dict[str, Array]:
        results = self._evaluate(self._graph, [x]).items()
        return {k: y.astype(FLOAT) if y.dtype.name in FLOATS else y for k, y in results}

    def get(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return dict(values)

    @staticmethod
    def _evaluate(graph: Any, inputs: Sequence[Array]) -> dict[str, Array]:
        results = evaluate(graph, dict(zip(graph.inputs, inputs, strict=True)))
        return {name: to_numpy(y) for name, y in results.items()}


class Ports:
    """What lies between an engine's ports and FP32 with the channels first."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.dispatcher = engine, dispatcher_of(engine)
        ((self.name, self.input),) = engine.inputs.items()
        self.before: Step | None = None
        if self.input.dtype in FLOATS:
            order = TO_LAST if is_channels_last(engine) else None
            self.before = _conversion(len(self.input.shape), "float32", self.input.dtype, order)
        elif not engine.metadata.get("frames"):
            check_dtype(self.name, FLOAT, as_dtype(self.input.dtype))
        turned = channels_last_outputs(engine)
        self.classes = max((*next(iter(ports_of(engine)[1].values())).shape[1:2], 1))
        self.after = {
            name: _conversion(
                len(y.shape), y.dtype, "float32", TO_FIRST if name in turned else None
            )
            if y.dtype in FLOATS
            else None
            for name, y in engine.outputs.items()
        }


class GpuRun(Chain):
    def __init__(self, ports: Ports) -> None:
        self.ports, self._main = ports, ports.dispatcher.main
        super().__init__(self._main.pool)

    def sized(self, *shape: int) -> Held:
        return Held(0, shape, BYTE)

    def rows(self, value: Held, index: int) -> Held:
        return value.rows(index, 1)

    def step(
        self, label: Hashable, step: Step, *inputs: Held, into: Held | None = None
    ) -> dict[str, Held]:
        beside = self._main.beside
        return step(inputs, lambda given: self.run(label, beside(step.program), given, into))

    def model(self, x: Held) -> dict[str, Held]:
        ports = self.ports
        x = self.step("fed", ports.before, x)["y"] if ports.before else x
        check_shape(ports.name, x.shape, ports.input)
        results = ports.dispatcher.run((x.shape,), lambda each: self.run("model", each, [x]))
        return {
            name: self.step(("made", name), step, results[name])["y"] if step else results[name]
            for name, step in ports.after.items()
        }


@functools.cache
def _conversion(rank: int, given: str, wanted: str, order: Sequence[int] | None) -> Step | None:
    def define(x: Tensor) -> dict[str, Tensor]:
        rows = 3 if order == TO_FIRST else 2 if order else 1
        types = {"from": C_TYPES[given], "to": C_TYPES[wanted]}
        y = ops.kernel(
            kernels.source("convert", has_halves=given != wanted, **types),
            x,
            plain=lambda x: (x.permute(order) if order else x).to(wanted),
            scalars=(product(x.shape[:1]), product(x.shape[1:rows]), product(x.shape[rows:])),
        )
        return {"y": y}

    is_needed = order or given != wanted
    return Step(define, ([f"size{axis}" for axis in range(rank)], given)) if is_needed else None
