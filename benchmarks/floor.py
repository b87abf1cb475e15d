"""The least time that a network's layers could take on this GPU, one after another."""

import math

import torch

from trtdsl.graph.graph import Graph
from trtdsl.graph.summary import count_flops
from trtdsl.runtime.timing import host_clock, interleaved

Work = list[tuple[int, int]]
"""The operations and the bytes of each layer."""


def work_of(graph: Graph) -> Work:
    """Of the convolutions and matrix products alone, in FP16. The graph's sizes must be fixed."""
    return [
        (flops, 2 * sum(math.prod(x.shape) for x in (*n.inputs, *n.outputs, *n.op.arrays.values())))
        for n in graph.layers
        if (flops := count_flops(n))
    ]


def ceilings() -> tuple[float, float]:
    """Operations and bytes in a millisecond, from a large matrix product and a large copy."""
    side, repeats = 8192, 10
    a, b, c = (torch.randn(side, side, dtype=torch.half, device="cuda") for _ in range(3))
    source, target = torch.randn(2, 2**28, device="cuda")

    def repeated(step):
        return host_clock(lambda: ([step() for _ in range(repeats)], torch.cuda.synchronize()))

    timers = {"product": lambda: torch.mm(a, b, out=c), "copy": lambda: target.copy_(source)}
    product, copy = interleaved({k: repeated(step) for k, step in timers.items()}, 5).values()
    return repeats * 2 * side**3 / product.median, repeats * 2 * source.nbytes / copy.median


def floor(work: Work, operations: float, bandwidth: float) -> float:
    return sum(max(flops / operations, size / bandwidth) for flops, size in work)
