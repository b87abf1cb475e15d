"""An engine under load, across switches and evictions, then loaded and closed many times.

Run it as python -m benchmarks.endurance

It needs Linux and nvidia-smi.
"""

import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import trtdsl
from benchmarks.memory import memory
from tests.support.checks import expected
from tests.support.randomise import randomise
from trtdsl.compile.difference import difference
from trtdsl.engine import dispatcher_of
from weights.classic_unet import ClassicUNet

THREADS, CALLS, CYCLES, ROUNDS = 8, 100_000, 200, 10
SHAPES = [(1, 3, 16, 16), (2, 3, 23, 40), (1, 3, 33, 17), (1, 3, 96, 96), (1, 3, 87, 65)]
RANGES = [
    trtdsl.Range((1, 3, 8, 8), (1, 3, 16, 16), (2, 3, 64, 64)),
    trtdsl.Range((1, 3, 32, 32), (1, 3, 96, 96), (1, 3, 128, 128)),
]
MOST_GROWTH = 32
"""In MiB."""


def holds(title: str, one_round: Callable[[], int]) -> bool:
    """A round returns how many of its results were wrong. The first, which warms up, is extra."""
    wrong, before, start = one_round(), memory(), time.perf_counter()
    for _ in range(ROUNDS):
        wrong += one_round()
        print("  {:.0f} MiB on the host, {:.0f} MiB on the GPU".format(*memory()), flush=True)
    host, device = (now - then for now, then in zip(memory(), before, strict=True))
    print(
        f"{title} in {time.perf_counter() - start:.0f} s: {wrong} wrong results, "
        f"{host:+.1f} MiB on the host, {device:+.1f} MiB on the GPU"
    )
    return not wrong and max(host, device) <= MOST_GROWTH


def main() -> None:
    model = randomise(ClassicUNet(width=8, depth=2), torch.rand(2, 3, 32, 32))
    images = [torch.rand(shape) for shape in SHAPES * 4]
    pairs = [(x.numpy(), expected(model, x).numpy()) for x in images]

    def mistakes(engine: trtdsl.Engine, count: int, favourites: Sequence[int] = ()) -> int:
        """Nine calls in ten have one of the favourite shapes."""
        weights = [15 if n % len(SHAPES) in favourites else 1 for n in range(len(pairs))]
        wrong = 0
        for x, y in random.choices(pairs, weights, k=count):
            wrong += difference(engine(x), y) > 1e-2
            ran.add(engine.last_program.shapes)
        return wrong

    def one_round() -> int:
        """The favourites change, and the budget holds only two plans, so others have to leave."""
        favourites = [next(turns) % len(SHAPES) for _ in range(2)]
        share = CALLS // THREADS // ROUNDS
        wrong = sum(threads.map(lambda _: mistakes(engine, share, favourites), range(THREADS)))
        engine.specialize()
        now = {each.shapes for each in engine.programs[1:] if each.state == "ready"}
        changes.update(loads=len(now - on_gpu), evictions=len(on_gpu - now))
        on_gpu.clear()
        on_gpu.update(now)
        return wrong

    def cycle() -> int:
        with trtdsl.load_engine(path) as loaded:
            return mistakes(loaded, 2)

    ran, on_gpu, changes, turns = set(), set(), Counter(), itertools.count()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as threads:
        with trtdsl.models.unet(model).build_engine(RANGES) as engine:
            engine.save(path := Path(folder, "unet.engine"))
            engine.specialize(*SHAPES)
            sizes = [len(each.plan) for each in dispatcher_of(engine).fixed_programs().values()]
            engine.memory_budget = 2 * max(sizes)
            one_round()
            changes.clear()
            under_load = holds(f"{CALLS:,} calls on {THREADS} threads", one_round)
            print(f"  {len(ran)} programs ran, across at least {dict(changes)}")
        reloaded = holds(f"{CYCLES} loads", lambda: sum(cycle() for _ in range(CYCLES // ROUNDS)))
    raise SystemExit(not (under_load and reloaded and changes["evictions"]))


if __name__ == "__main__":
    main()
