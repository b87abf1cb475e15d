"""How tracing and rewriting scale with depth. It needs no GPU: python -m benchmarks.depth"""

import functools

import numpy as np

from trtdsl import Network, ops
from trtdsl.network import graph_of
from trtdsl.passes import prepare
from trtdsl.passes.speed import SPEEDUPS
from trtdsl.passes.target import Target
from trtdsl.runtime.timing import host_clock, interleaved

STAGES = 50


def trace_and_rewrite(stages: int, shape: tuple[int | str, ...]) -> None:
    """Each stage goes down and up again, with a skip connection and a residual."""
    net, ones = Network(), np.ones(16, np.float32)
    x = net.input("x", shape)
    for _ in range(stages):
        y = ops.conv2d(ops.max_pool2d(x, 2), np.ones((16, 16, 3, 3), np.float32), padding=1)
        y = ops.interpolate(ops.relu(ops.batch_norm(y, ones, ones, ones, ones)), scale_factor=2)
        x = x + ops.conv2d(ops.cat([x, y], 1), np.ones((16, 32, 3, 3), np.float32), padding=1)
    net.output("y", x)
    prepare(graph_of(net), Target(speedups=SPEEDUPS))


if __name__ == "__main__":
    for shape in [(1, 16, 64, 64), ("n", 16, "2*h", "2*w")]:
        work = {str(n): functools.partial(trace_and_rewrite, n * STAGES, shape) for n in (1, 10)}
        once, tenfold = interleaved({k: host_clock(f) for k, f in work.items()}, 7).values()
        print(
            f"{shape}: {8 * STAGES} layers in {once.median:.0f} ms. Ten times as many take "
            f"{tenfold.median / once.median:.1f} times as long."
        )
