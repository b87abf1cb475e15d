"""How many seeded resizes each way of building gets right: python -m benchmarks.resize_sweep"""

import functools
import itertools
import multiprocessing
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from tests.support.checks import run_poisoned
from tests.support.resize_cases import COUNT, Case, make_case
from trtdsl import Engine, Tensor, TrtDslError, building, ops
from trtdsl.backend.release import find_release
from trtdsl.compare.parser import engine_from_module
from trtdsl.network import graph_of
from trtdsl.runtime.cuda import find_gpu


def ours(case: Case) -> Engine:
    engine: Engine = case.network().build_engine(case.ranges(), "fp32", verify=False, cache=False)
    return engine


def plain_layer(case: Case) -> Engine:
    """One `add_resize`, with the options nearest to the call. It has no area mode or antialias."""

    def interpolate(x: Tensor, mode: str, **call: Any) -> Tensor:
        def add(trt: Any, network: Any, tensor: Any, like: Any = None) -> Any:
            shape = None if like is None else network.add_shape(like).get_output(0)
            layer = network.add_resize(tensor)
            if shape is not None:
                layer.set_input(1, shape)
            elif "size" in call:
                layer.shape = (*x.shape[:2], *call["size"])
            else:
                scales = call["scale_factor"]
                layer.scales = [
                    1,
                    1,
                    *(scales if isinstance(scales, tuple) else [scales] * (x.ndim - 2)),
                ]
            kind = "NEAREST" if "nearest" in mode else "CUBIC" if mode == "bicubic" else "LINEAR"
            centres = "ALIGN_CORNERS" if call.get("align_corners") else "HALF_PIXEL"
            layer.resize_mode = getattr(trt.InterpolationMode, kind)
            layer.coordinate_transformation = getattr(
                trt.ResizeCoordinateTransformation, "ASYMMETRIC" if mode == "nearest" else centres
            )
            layer.nearest_rounding = getattr(
                trt.ResizeRoundMode, "FLOOR" if mode == "nearest" else "HALF_UP"
            )
            return layer

        shape = ops.interpolate(x, mode=mode, **call).shape
        like = [ops.full(shape, 0.0)] if case.takes_size_from_a_tensor else []
        return ops.raw(add, x, *like, shape=shape)

    net = case.network(SimpleNamespace(interpolate=interpolate))
    engine: Engine = net.build_engine(case.ranges(), "fp32", verify=False)
    return engine


def parser(case: Case) -> Engine:
    graph, options = building.settle(graph_of(case.network()), case.ranges(), "fp32")
    module = type("Resize", (torch.nn.Module,), {"forward": lambda _, *xs: case.call(F, *xs)})()
    inputs = {name: x.numpy() for name, x in zip(graph.inputs, case.inputs(), strict=True)}
    return engine_from_module(module, inputs, graph, options)


Way = Callable[[Case], Engine]
WAYS: list[Way] = [ours, plain_layer, parser]


def outcome_of(way: Way, seed: int) -> str:
    torch.set_num_threads(1)
    case = make_case(seed)
    try:
        with way(case) as engine:
            result, *_ = run_poisoned(engine, *case.inputs()[: len(engine.inputs)])
    except TrtDslError:
        return "refused"
    return "right" if case.is_right(result) else "wrong"


def outcomes(seeds: range) -> list[tuple[str, str, str, int]]:
    """Found in another process, as a bad engine can take its process down."""
    start = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker, found = start(), []
    for seed, way in itertools.product(seeds, WAYS):
        try:
            outcome = worker.submit(outcome_of, way, seed).result()
        except BrokenProcessPool:
            outcome, worker = "crashed", start()
        arguments = make_case(seed).arguments
        kind = "antialias" if arguments.get("antialias") else arguments["mode"]
        found.append((way.__name__, outcome, kind, seed))
    worker.shutdown()
    return found


def main() -> None:
    print(f"{find_gpu()}, {find_release()}")
    count = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(count) as threads:
        shares = threads.map(outcomes, [range(n, COUNT, count) for n in range(count)])
        results = [row for rows in shares for row in rows]
    for way in WAYS:
        for outcome in ("right", "wrong", "refused", "crashed"):
            kinds = Counter(kind for *key, kind, _ in results if key == [way.__name__, outcome])
            print(
                f"{way.__name__:<12} {outcome:<8} {kinds.total():>5}  {dict(kinds.most_common())}"
            )
    print(
        "Seeds that trtdsl missed:",
        [s for way, o, _, s in results if way == "ours" and o != "right"],
    )


if __name__ == "__main__":
    main()
