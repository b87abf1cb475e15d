"""When TensorRT-RTX may compile kernels for one run-time shape, instead of using its general ones.

It hands such a kernel on to other layers and later shapes. Three kinds are wrong there: that of a
grouped convolution, that of a convolution whose input's channels are few or unaligned, and one
that was compiled for a single pixel or row, which misreads what is added to its result.
"""

import bisect
import math
from collections import defaultdict

from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import Profile
from trtdsl.graph.binding import is_named, named_part
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import Size, all_fixed, bounds
from trtdsl.graph.spec import Precision
from trtdsl.graph.tensor import Node
from trtdsl.ops.convolution import Filter
from trtdsl.ops.products import MatMul


def specialised_from(
    graph: Graph, profile: Profile, precision: Precision, is_cautious: bool = False
) -> int | None:
    """What each size that varies, other than the batch, must reach. None if no size is safe."""
    if all(all_fixed(x.shape) for x in graph.inputs.values()):
        return 1
    is_unsafe = any(_is_never_safe(node, precision) for node in graph.layers)
    if is_cautious or is_unsafe or _has_thin_twins(graph):
        return None
    sides = {side for node in graph.layers for side in _sides(node) if not isinstance(side, int)}
    sizes = [size for x in graph.inputs.values() for size in x.shape[1:]]
    if not all(isinstance(size, int) or is_named(size) for size in sizes):  # after a kernel
        return 1 if all(bounds(side, profile.bounds)[0] > 1 for side in sides) else None
    units = dict(named_part(size) for size in sizes if not isinstance(size, int))

    def is_safe(least: int) -> bool:
        ranges = profile.bounds
        for name, unit in units.items():
            low, high = ranges[name]
            ranges[name] = max(low, math.ceil(least / unit)), high
        return all(bounds(side, ranges)[0] > 1 for side in sides)

    most = min((profile.max[name] * unit for name, unit in units.items()), default=1)
    least = 1 + bisect.bisect_left(range(1, most + 1), True, key=is_safe)
    return least if least <= most else None


def _sides(node: Node) -> list[Size]:
    """The sizes after the batch that a convolution or a matrix product works on."""
    if not isinstance(node.op, Filter | MatMul):
        return []
    return [side for x in (*node.inputs, *node.outputs) for side in x.shape[1:]]


def _has_thin_twins(graph: Graph) -> bool:
    """Whether convolutions with filters of different shapes read maps of equally few channels.

    Maps of different sizes count too: one can have, in a later call, the size that the other had.
    """
    filters = defaultdict(set)
    for node in graph.layers:
        if isinstance(op := node.op, Filter) and not op.is_pointwise:
            filters[node.inputs[0].shape[1]].add(op.weight.shape)
    return any(bounds(channels)[1] < 8 and len(kinds) > 1 for channels, kinds in filters.items())


def _is_never_safe(node: Node, precision: Precision) -> bool:
    if not isinstance(op := node.op, Filter):
        return False
    is_one_pixel = all(side == 1 for side in node.specs[0].shape[2:])
    is_unaligned = node.inputs[0].shape[1] % 4 != 0 and working_type(node, precision) == "float32"
    return op.groups > 1 or is_unaligned or (is_one_pixel and not op.is_pointwise)
