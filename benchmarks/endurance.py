"""An engine under load, then loaded and closed many times: python -m benchmarks.endurance

It needs Linux and nvidia-smi.
"""

import csv
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import trtdsl
from tests.support.checks import expected
from tests.support.randomise import randomise
from trtdsl.compile.verify import difference
from weights.classic_unet import ClassicUNet

THREADS, CALLS, CYCLES, ROUNDS = 8, 100_000, 200, 10
SHAPES = [(1, 3, 16, 16), (2, 3, 23, 40), (1, 3, 33, 17), (1, 3, 96, 96), (1, 3, 87, 65)]
RANGES = [
    trtdsl.Range((1, 3, 8, 8), (1, 3, 16, 16), (2, 3, 64, 64)),
    trtdsl.Range((1, 3, 32, 32), (1, 3, 96, 96), (1, 3, 128, 128)),
]
MOST_GROWTH = 32
"""In MiB."""


def memory() -> tuple[float, float]:
    """The MiB that this process has on the host, and on the GPU."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    by_process = dict(csv.reader(subprocess.check_output(query, text=True).splitlines()))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, float(by_process[str(os.getpid())])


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

    def mistakes(engine: trtdsl.Engine, count: int) -> int:
        return sum(difference(engine(x), y) > 1e-2 for x, y in random.choices(pairs, k=count))

    def cycle() -> int:
        with trtdsl.load_engine(path) as loaded:
            return mistakes(loaded, 2)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as threads:
        with trtdsl.models.unet(model).build_engine(RANGES) as engine:
            engine.save(path := Path(folder, "unet.engine"))
            shares = [engine] * THREADS, [CALLS // THREADS // ROUNDS] * THREADS
            under_load = holds(
                f"{CALLS:,} calls on {THREADS} threads", lambda: sum(threads.map(mistakes, *shares))
            )
        reloaded = holds(f"{CYCLES} loads", lambda: sum(cycle() for _ in range(CYCLES // ROUNDS)))
    raise SystemExit(not (under_load and reloaded))


if __name__ == "__main__":
    main()
