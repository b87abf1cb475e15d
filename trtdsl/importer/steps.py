"""The step to pad a size to, for a network whose workable sizes are not just its multiples."""

import numpy as np

from trtdsl.compile.profiles import multiple_of
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.graph import Graph


def safe_step(graph: Graph, name: str) -> int:
    """The least whose multiples all work. A UNet that takes 31, 32, 63, 64 and so on has 32."""
    sizes, least = workable_sizes(name, graph.conditions), multiple_of(graph, name)
    for step in range(least, 257 * least, least) if len(sizes) > 2 else ():
        multiples = np.arange(-(-sizes[1] // step) * step, sizes[-1] + 1, step)
        if len(multiples) > 1 and np.isin(multiples, sizes).all():
            return step
    return least
