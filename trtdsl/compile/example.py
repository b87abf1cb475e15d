"""The user's own sample of a network's inputs, which checks use beside noise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import Array, numpy_type, to_numpy
from trtdsl.compile.profiles import Profile
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import bind_sizes, by_name, check_dtype
from trtdsl.graph.graph import Graph
from trtdsl.graph.spec import show


def read_example(graph: Graph, given: Any) -> dict[str, Array]:
    """A copy of an array, or of a tuple or dict of them, by input name."""
    named = by_name(graph.inputs, given if isinstance(given, tuple) else [given], {})
    arrays = {name: to_numpy(x) for name, x in named.items()}
    for name, x in arrays.items():
        check_dtype(name, x.dtype, graph.inputs[name].dtype)
    return {name: x.astype(numpy_type(graph.inputs[name].dtype)) for name, x in arrays.items()}


def is_telling(example: Mapping[str, Array]) -> bool:
    """Not so one that was given only for its shape, such as zeros or torch.empty."""
    arrays = example.values()
    return all(np.isfinite(x).all() for x in arrays) and any((x != x.flat[0]).any() for x in arrays)


def check_example(graph: Graph, profiles: Sequence[Profile], example: Mapping[str, Array]) -> None:
    sizes = bind_sizes(graph.inputs, {name: x.shape for name, x in example.items()})
    if not any(all(p.min[k] <= size <= p.max[k] for k, size in sizes.items()) for p in profiles):
        shapes = ", ".join(show(x.shape) for x in example.values())
        raise TrtDslError(
            f"The example's shape, {shapes}, is not among the engine's. Give another."
        )
