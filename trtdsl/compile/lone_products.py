"""A workaround for a TensorRT 8.6 fault: a matrix product whose batch is 1 at the usual shape.

If that batch can grow, the build can fail. At optimization level 0, it crashes the process instead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from trtdsl.compile.profiles import Profile
from trtdsl.graph.conditions import workable_sizes
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Size, product, substitute, variables
from trtdsl.ops.products import MatMul
from trtdsl.ops.suppression import Greedy


def without_lone_products(graph: Graph, profile: Profile) -> Profile:
    """The profile with the nearest usual shape at which each such batch is above 1."""
    opt = profile.opt
    for batch in _batches(graph):
        if substitute(batch, opt) == 1:
            nearby = _larger(graph, opt, profile.max, variables(batch))
            opt = next((sizes for sizes in nearby if substitute(batch, sizes) != 1), opt)
    return replace(profile, opt=opt)


def _batches(graph: Graph) -> Iterator[Size]:
    for node in graph.layers:
        if isinstance(node.op, MatMul):
            yield product(node.specs[0].shape[:-2])
        elif isinstance(node.op, Greedy):
            yield node.specs[0].shape[0]


def _larger(
    graph: Graph, usual: dict[str, int], most: dict[str, int], names: Iterable[str]
) -> Iterator[dict[str, int]]:
    """The shapes that the network takes, and that have more of one of those sizes."""
    for name in sorted(names):
        others = {key: size for key, size in usual.items() if key != name}
        sizes = workable_sizes(name, graph.conditions, others, least=usual[name] + 1)
        yield from (others | {name: int(size)} for size in sizes[sizes <= most[name]])
