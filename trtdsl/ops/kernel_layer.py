"""A layer that a CUDA kernel computes."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtdsl.graph.apply import apply_many, check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape, Size, is_size, product
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops import arguments
from trtdsl.optional import torch

_MAX_BLOCK = 1024
_MAX_SOURCE = 1 << 20
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_ENTRY = re.compile(r"\b__global__\b[^;{]*?\b(?!__launch_bounds__)(\w+)\s*\((?!\s*\))")


@dataclass(frozen=True, eq=False)
class Kernel(Op, tag="kernel"):
    """Its last `results` inputs are its results as ordinary layers compute them."""

    source: str
    entry: str
    grid: Shape
    block: tuple[int, ...]
    scalars: tuple[Size | float, ...]
    results: int
    in_place: bool = False

    def infer(self, *xs: Spec) -> tuple[Spec, ...]:
        require(isinstance(self.source, str), "source must be CUDA C, as text.")
        require(len(self.source) <= _MAX_SOURCE, "The source is over 1 MiB. Split it.")
        is_name = isinstance(self.entry, str) and re.fullmatch(r"[\w:<>,* ]+", self.entry)
        require(is_name, f"name must be that of a __global__ function, not {self.entry!r}.")
        require(0 < self.results < len(xs), "Give at least one input, and one result from plain.")
        require(all(x.dtype != "int64" for x in xs), "A kernel takes no int64. Cast it to int32.")
        require(0 < len(self.grid) <= 3 >= len(self.block) > 0, "grid and block have 1 to 3 sizes.")
        arguments.check_sizes("grid", self.grid)
        arguments.check_ints("block", self.block, len(self.block), 1)
        require(
            int(product(self.block)) <= _MAX_BLOCK, f"A block has {_MAX_BLOCK} threads at most."
        )
        are_numbers = all(is_size(x) or isinstance(x, numbers.Real) for x in self.scalars)
        require(are_numbers, f"scalars must be numbers and sizes, not {self.scalars!r}.")
        specs = xs[-self.results :]
        require(not self.in_place or specs[0] == xs[0], "in_place needs a result like the input.")
        return specs

    def reference(self, *xs: torch.Tensor) -> object:
        return xs[-self.results :]


@operator
def kernel(
    source: str,
    *inputs: Tensor,
    plain: Callable[..., Any],
    name: str | None = None,
    scalars: Sequence[Size | float] | None = None,
    grid: Size | Sequence[Size] | None = None,
    block: int | Sequence[int] = 256,
    in_place: bool = False,
) -> Any:
    """A `__global__` function in CUDA C. Returns a Tensor, or a tuple of several.

    `plain(*inputs)` is the same computation in DSL. It gives the shapes, the reference, and the
    form that goes into a plain plan. The function takes a pointer for each input, one for each
    result, and `scalars` as `int` and `float`: by default the first result's number of elements.
    The default `grid` has a thread for each of those. With `in_place`, the first result starts as a
    copy of the first input.
    """
    require(inputs, "Give at least one input.")
    require(isinstance(source, str), "source must be CUDA C, as text.")
    require(callable(plain), "plain must be a function of the inputs, written in the DSL.")
    check_tensors(*inputs)
    result = plain(*inputs)
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    require(results, "plain must return at least one Tensor.")
    check_tensors(*results)
    elements, block = product(results[0].shape), _sizes(block)
    arguments.check_ints("block", block, len(block), 1)
    op = Kernel(
        source,
        _only_entry(source) if name is None else name,
        _sizes((elements + product(block) - 1) // product(block) if grid is None else grid),
        block,
        _sizes(elements if scalars is None else scalars),
        len(results),
        bool(in_place),
    )
    tensors = apply_many(op, *inputs, *results)
    return tensors[0] if len(tensors) == 1 else tensors


def _sizes(given: Any) -> tuple[Any, ...]:
    return tuple(arguments.plain(given if isinstance(given, tuple | list) else (given,)))


def _only_entry(source: str) -> str:
    names = set(_ENTRY.findall(_COMMENT.sub(" ", source[:_MAX_SOURCE])))
    require(len(names) == 1, f"The source has {len(names)} __global__ functions. Give name=.")
    return str(names.pop())
