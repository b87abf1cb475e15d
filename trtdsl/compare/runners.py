"""Runner: the one interface of whatever runs a model."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from trtdsl.arrays import Array, to_numpy, to_torch
from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError
from trtdsl.optional import torch
from trtdsl.runtime.cuda import has_gpu
from trtdsl.runtime.timing import Timer, graph_replay, layer_times
from trtdsl.torch_modules import for_inference, named_tensors


@dataclass
class Runner:
    """A model that has been run once. What is None doesn't apply, or couldn't be measured."""

    name: str
    results: list[Array] | None = None
    timer: Callable[[], AbstractContextManager[Timer]] | None = None
    failure: str | None = None
    build_seconds: float | None = None
    load_seconds: float | None = None
    """From the plan to the first result, which on TensorRT-RTX includes compiling its kernels."""
    plan_bytes: int | None = None
    device_bytes: int | None = None
    """The weights, and the scratch memory for these inputs."""
    layer_times: Callable[[], dict[str, float]] | None = None


def engine_runner(name: str, make: Callable[[], Engine], inputs: Mapping[str, Array]) -> Runner:
    runner, start = Runner(name), time.perf_counter()
    try:
        engine = make()
        runner.build_seconds = time.perf_counter() - start
        runner.plan_bytes = len(executor_of(engine).program.plan)
        if has_gpu():
            start = time.perf_counter()
            if len(engine.inputs) != len(inputs):
                raise TrtDslError(f"It takes {len(engine.inputs)} inputs, not {len(inputs)}.")
            given = dict(zip(engine.inputs, inputs.values(), strict=True))
            results = engine(given)
            runner.load_seconds = time.perf_counter() - start
            runner.results = list(results.values()) if isinstance(results, dict) else [results]
            executor = executor_of(engine, given)
            runner.device_bytes = runner.plan_bytes + executor.pool.lanes[0].scratch_size
            runner.timer = functools.partial(graph_replay, executor, given)
            runner.layer_times = functools.partial(layer_times, executor, given)
    except TrtDslError as error:
        runner.failure = str(error)
    return runner


def run_module(module: Any, inputs: Mapping[str, Array], outputs: int) -> list[Array]:
    """The first `outputs` tensors that it returns, computed where its weights are."""
    with for_inference(module), _full_precision():
        weight = next(module.parameters(), torch.empty(0))
        xs = [to_torch(array) for array in inputs.values()]
        xs = [x.to(weight) if x.is_floating_point() else x.to(weight.device) for x in xs]
        try:
            results = [y for _, y in named_tensors(module(*xs))][:outputs]
        except Exception as error:  # the user's own code runs here
            raise TrtDslError(f"The module fails on these inputs: {error!r}") from error
    return [to_numpy(y.float() if y.is_floating_point() else y) for y in results]


def _full_precision() -> AbstractContextManager[Any]:
    if not torch.cuda.is_available():
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


@contextmanager
def torch_replay(model: Any, inputs: Mapping[str, Array]) -> Iterator[Timer]:
    """A timer of a module at its best: channels-last, tuned by cuDNN, and in a CUDA graph.

    One that waits for the GPU, as detectors do to count their boxes, can only be called plainly.
    """
    xs = [_channels_last(to_torch(array).cuda()) for array in inputs.values()]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()

    def call() -> None:
        tuned = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True)
        with torch.no_grad(), tuned:
            model(*xs)

    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
        waits = _waits_for_the_gpu(call)
    stream.synchronize()
    if not waits:
        with torch.cuda.graph(graph):
            call()
    work = call if waits else graph.replay

    def timer() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        work()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    yield timer


def _waits_for_the_gpu(call: Callable[[], None]) -> bool:
    """Asked first, as a capture that fails leaves PyTorch's streams and generators unusable."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(each.message) for each in caught)


def on_the_gpu(model: Any) -> Any:
    for weight in model.cuda().parameters():
        weight.data = _channels_last(weight.data)
    return model


def _channels_last(x: Any) -> Any:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    return x.contiguous(memory_format=layout) if layout else x
