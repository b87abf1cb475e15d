"""Timing work on the GPU."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trtdsl.arrays import Array, noise
from trtdsl.program.shapes import Range, Shapes, check_shape
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.lane import Lane
from trtdsl.runtime.streams import elapsed

Timer: TypeAlias = Callable[[], float]
"""Does the work once, and returns how many milliseconds that took."""

_WARM_UP = 3


@dataclass(frozen=True)
class Latency:
    samples: tuple[float, ...]
    """In milliseconds."""

    @property
    def median(self) -> float:
        return self.percentile(50)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.samples, percent))

    def __str__(self) -> str:
        return (
            f"{self.median:.3f} ms (p90 {self.percentile(90):.3f}, p99 {self.percentile(99):.3f})"
        )


def interleaved(timers: Mapping[str, Timer], runs: int) -> dict[str, Latency]:
    """The timers take turns in a rotating order, so that a drifting clock treats all alike."""
    names = list(timers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for run in range(_WARM_UP + runs):
        for name in names[run % len(names) :] + names[: run % len(names)]:
            samples[name].append(timers[name]())
    return {name: Latency(tuple(values[_WARM_UP:])) for name, values in samples.items()}


def host_clock(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return timer


@contextmanager
def _loaded_lane(
    executor: Executor, inputs: Mapping[str, Array]
) -> Iterator[tuple[Lane, tuple[int, ...]]]:
    """A lane of its own with the data in place, and the addresses to launch it on."""
    for name, port in executor.inputs.items():
        check_shape(name, inputs[name].shape, port)
    plan = executor.plan
    with plan.gpu.context:
        lane = Lane(plan.gpu)
    try:
        with plan.gpu.context:
            addresses = lane.with_data(plan, inputs)
        yield lane, addresses
    finally:
        with plan.gpu.context:
            lane.close()


@contextmanager
def graph_replay(executor: Executor, inputs: Mapping[str, Array]) -> Iterator[Timer]:
    """A timer of the engine alone: its CUDA graph between two events, with the data in place."""
    with _loaded_lane(executor, inputs) as (lane, addresses):
        context = executor.plan.gpu.context

        def timer() -> float:
            with context:
                lane.launch(addresses)  # keeps the GPU busy while the timed launch is being queued
                return elapsed(lane.stream, lambda: lane.launch(addresses))

        yield timer


def layer_times(executor: Executor, inputs: Mapping[str, Array]) -> dict[str, float]:
    """The median milliseconds of each of the engine's layers, as TensorRT's profiler has them."""
    plan, samples = executor.plan, defaultdict(list)
    methods = {"report_layer_time": lambda _, name, ms: samples[name].append(ms)}
    bases = tuple({each.release.trt.IProfiler for each in plan.plans})
    profiler = type("Profiler", bases, methods)()
    with _loaded_lane(executor, inputs) as (lane, addresses), plan.gpu.context:
        for _ in range(7):
            lane.report_layers(addresses, profiler)
    return {name: float(np.median(values)) for name, values in samples.items()}


def usual_inputs(executor: Executor, shapes: Shapes = None) -> dict[str, Array]:
    """Seeded noise in the given shapes, or else in those that the engine is tuned for."""
    given: Mapping[str, Any] = (
        shapes if isinstance(shapes, Mapping) else {next(iter(executor.inputs)): shapes}
    )
    inputs = {}
    for seed, (name, port) in enumerate(executor.inputs.items()):
        shape = given.get(name) or port.ranges[0]
        inputs[name] = noise(shape.opt if isinstance(shape, Range) else shape, port.dtype, seed)
    return inputs
