"""Joining tensors along an axis, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.graph.apply import apply, apply_many, check_tensors, operator
from trtdsl.graph.conditions import require, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, Size
from trtdsl.graph.spec import Spec, show
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import Ints, Sizes, axis, check_ints, check_sizes, fixed, flat, plain
from trtdsl.ops.constants import constant
from trtdsl.ops.indexing import sliced
from trtdsl.ops.promotion import promote, same_type
from trtdsl.optional import torch


@dataclass(frozen=True, eq=False)
class Cat(Op, tag="cat"):
    dim: int

    def infer(self, *xs: Spec) -> Spec:
        dim, shape = axis(self.dim, xs[0].ndim), list(xs[0].shape)
        for x in xs[1:]:
            problem = (
                f"The shapes {show(xs[0].shape)} and {show(x.shape)} must agree except on axis "
                f"{dim}. Pad or resize one to the other, or use another input size."
            )
            require(x.ndim == len(shape), problem)
            for d, size in enumerate(x.shape):
                shape[d] = shape[d] + size if d == dim else require_equal(shape[d], size, problem)
        return Spec(tuple(shape), same_type(*xs))

    def lower(self, b: Lowering, *xs: ITensor) -> ITensor:
        layer = b.net.add_concatenation(list(xs))
        layer.axis = self.dim % b.output.ndim
        return layer.get_output(0)

    def reference(self, *xs: torch.Tensor) -> torch.Tensor:
        return torch.cat(xs, self.dim)


@dataclass(frozen=True, eq=False)
class Split(Op, tag="split"):
    sizes: Shape
    dim: int

    def infer(self, x: Spec) -> tuple[Spec, ...]:
        check_sizes("sizes", self.sizes)
        dim = axis(self.dim, x.ndim)
        problem = f"The parts {show(self.sizes)} must add up to the size of axis {dim}."
        require_equal(sum(self.sizes), x.shape[dim], problem)
        return tuple(Spec((*x.shape[:dim], n, *x.shape[dim + 1 :]), x.dtype) for n in self.sizes)

    def expand(self, x: Tensor) -> list[Tensor]:
        edges: list[Size] = [0, *itertools.accumulate(self.sizes)]
        return [sliced(x, self.dim, *span) for span in itertools.pairwise(edges)]

    def reference(self, x: torch.Tensor) -> object:
        return torch.split(x, [int(size) for size in self.sizes], self.dim)


def _listed(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    require(isinstance(tensors, list | tuple) and tensors, "Give a list of one or more Tensors.")
    check_tensors(*tensors)
    return tensors


@operator
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return apply(Cat(plain(dim)), *promote(*_listed(tensors)))


@operator
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([x.unsqueeze(dim) for x in _listed(tensors)], dim)


def vector(*sizes: Size) -> Tensor:
    """Sizes as floats, to compute with."""
    return stack([constant(size, "float32") for size in sizes])


@operator
def split(x: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    check_tensors(x)
    sizes = plain(split_size_or_sections)
    if not isinstance(sizes, tuple):
        check_ints("The size of a part", (sizes,), 1, 1)
        whole, rest = divmod(fixed(x.shape[axis(dim, x.ndim)], "The size to split"), sizes)
        sizes = (sizes,) * whole + (rest,) * bool(rest)
    return apply_many(Split(sizes, plain(dim)), x)


@operator
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    check_tensors(x)
    check_ints("chunks", (chunks := plain(chunks),), 1, 1)
    size = x.shape[axis(dim, x.ndim)]
    part = (size + chunks - 1) // chunks
    if isinstance(size, int):
        return split(x, part, dim)
    return split(x, [*[part] * (chunks - 1), size - part * (chunks - 1)], dim)


@operator
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(part.squeeze(dim) for part in split(x, 1, dim))


@operator
def roll(x: Tensor, shifts: Ints, dims: Ints) -> Tensor:
    check_tensors(x)
    require(len(flat([shifts])) == len(flat([dims])), "Give as many shifts as dims.")
    for shift, dim in zip(flat([shifts]), flat([dims]), strict=True):
        size = x.shape[axis(dim, x.ndim)]
        if shift := shift % size if isinstance(size, int) else shift:
            x = cat([sliced(x, dim, -shift, None), sliced(x, dim, None, -shift)], dim)
    return x
