"""How building and writing source scale with depth. It needs no GPU: python -m benchmarks.depth"""

import functools

import numpy as np

from trtdsl import Network, ops
from trtdsl.runtime.timing import host_clock, interleaved

STAGES = 12


def deep_network(stages: int, shape: tuple[int | str, ...]) -> Network:
    """Each stage goes down and up again, with a skip connection and a residual."""
    net, normal = Network(), np.random.default_rng(0).standard_normal
    x = net.input("x", shape)
    for _ in range(stages):
        y = ops.conv2d(ops.max_pool2d(x, 2), normal((16, 16, 3, 3)) / 12, padding=1)
        y = ops.relu(ops.batch_norm(y, normal(16), 1 + abs(normal(16)), normal(16), normal(16)))
        y = ops.cat([x, ops.interpolate(y, x.shape[2:])], 1)
        x = x + ops.conv2d(y, normal((16, 32, 3, 3)) / 200, padding=1)
    net.output("y", x)
    return net


def build(stages: int, shape: tuple[int | str, ...]) -> None:
    deep_network(stages, shape).build_engine(verify=False, cache=False, specialize=False)


def to_python(stages: int, shape: tuple[int | str, ...]) -> None:
    deep_network(stages, shape).to_python()


if __name__ == "__main__":
    for job, stages in ((to_python, 10 * STAGES), (build, STAGES)):
        for shape in [(1, 16, 64, 64), ("n", 16, "2*h", "2*w")]:
            work = {str(n): host_clock(functools.partial(job, n * stages, shape)) for n in (1, 10)}
            once, tenfold = interleaved(work, 3).values()
            print(
                f"{job.__name__} at {shape}: {8 * stages} layers in {once.median:.0f} ms. Ten "
                f"times as many take {tenfold.median / once.median:.1f} times as long."
            )
