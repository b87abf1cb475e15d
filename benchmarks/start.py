"""One start, for benchmarks/starts.py: start.py MODEL SHAPE [sizes] [switch] [BUNDLE]

It runs as a script, with whichever release of trtdsl is on the path, and prints JSON.
"""

import itertools
import json
import random
import sys
import time
from typing import Any

import cuda.bindings.driver  # noqa: F401
import numpy as np
import psutil
import tensorrt_rtx  # noqa: F401
import torch
from memory import memory

import trtdsl
from trtdsl import load_engine, models

_BETWEEN_CALLS = 0.02


def many_sizes(engine: Any, batch: int) -> tuple[float, ...]:
    """The seconds for 300 sizes, the most host memory in each half, and the GPU's growth."""
    sizes = random.Random(0).sample(list(itertools.product(range(224, 800, 32), repeat=2)), 300)
    seconds, levels, before = 0.0, [], memory()[1]
    for count, size in enumerate(sizes, 1):
        x = np.zeros((batch, 3, *size), np.float32)
        start = time.perf_counter()
        engine(x)
        seconds += time.perf_counter() - start
        levels.append(psutil.Process().memory_info().rss / 2**30)
        if count % 50 == 0:
            so_far = f"{count} sizes, {seconds:.0f} s, {max(levels[-50:]):.1f} GiB at most"
            print(f"{trtdsl.__path__[0]}: {so_far}, {memory()[1] - before} MiB", file=sys.stderr)
    return seconds, max(levels[:150]), max(levels[150:]), memory()[1] - before


def until_switched(engine: Any, x: torch.Tensor) -> tuple[float, list[float]]:
    """The seconds until a plan of this shape has run, and the milliseconds of each call."""
    start, latencies = time.perf_counter(), []
    while not (latencies and engine.last_program.shapes):
        time.sleep(_BETWEEN_CALLS)
        before = time.perf_counter()
        engine(x)
        torch.cuda.synchronize()
        latencies.append((time.perf_counter() - before) * 1000)
        if any(program.state == "failed" for program in engine.programs):
            raise SystemExit(engine.programs)
    return time.perf_counter() - start, latencies


def main(model: str, shape: str, *steps: str) -> None:
    x, facts = np.zeros(json.loads(shape), np.float32), dict[str, Any]()
    start = time.perf_counter()
    engine = load_engine(model) if model.endswith(".trtdsl") else models.load(model).build_engine()
    engine(x)
    facts["first"] = time.perf_counter() - start
    is_at_full_speed = "switch" in steps and engine.last_program.shapes
    if "sizes" in steps:
        facts["sizes"] = many_sizes(engine, len(x))
    if is_at_full_speed:
        facts["switch"] = 0
    elif "switch" in steps:
        facts["switch"], latencies = until_switched(engine, torch.from_numpy(x).cuda())
        since_queued = latencies[2:] or latencies
        facts["meanwhile"] = list(np.percentile(since_queued, [50, 99, 100]))
    for path in (step for step in steps if step.endswith(".trtdsl")):
        engine.save(path)
    print(model, shape, facts, file=sys.stderr)
    print(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
