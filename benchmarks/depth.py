"""How building and writing source scale with depth. It needs no GPU: python -m benchmarks.depth"""

import gc
import time
from collections.abc import Callable

import numpy as np

from trtdsl import Network, ops
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.plan import lower
from trtdsl.network import graph_of


def deep_network(stages: int, shape: tuple[int | str, ...], skips: bool) -> Network:
    """With `skips`, each stage goes down and up again, with a concat and a residual."""
    net, normal = Network(), np.random.default_rng(0).standard_normal
    x = net.input("x", shape)
    for _ in range(stages):
        y = ops.conv2d(ops.max_pool2d(x, 2) if skips else x, normal((16, 16, 3, 3)) / 12, padding=1)
        y = ops.relu(ops.batch_norm(y, normal(16), 1 + abs(normal(16)), normal(16), normal(16)))
        if skips:
            y = ops.cat([x, ops.interpolate(y, x.shape[2:])], 1)
            y = x + ops.conv2d(y, normal((16, 32, 3, 3)) / 200, padding=1)
        x = y
    net.output("y", x)
    return net


JOBS: dict[str, tuple[int, Callable[[Network], object]]] = {
    "to_python": (100, Network.to_python),
    "Passes and lowering": (30, lambda net: lower(*resolve(graph_of(net), None, Options()), {})),
    "build_engine": (10, lambda net: net.build_engine(verify=False, cache=False)),
}


def seconds(job: Callable[[Network], object], *arguments: object) -> float:
    """Processor time: the least of two to nine runs, as many as take five seconds."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 5 and len(times) < 9):
        graph_of(net := deep_network(*arguments))
        gc.collect()
        start = time.process_time()
        job(net)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    for name, (stages, job) in JOBS.items():
        for skips in (False, True):
            for shape in [(1, 16, 64, 64), ("n", 16, "2*h", "2*w")]:
                once, tenfold = (seconds(job, n * stages, shape, skips) for n in (1, 10))
                print(
                    f"{name}, {stages} stages {'with' if skips else 'without'} skips at {shape}: "
                    f"{once:.2f} s. Ten times as many take {tenfold / once:.1f} times as long."
                )
