"""Operators that change a tensor's shape or the order of its axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.graph.apply import apply, check_tensors, operator
from trtdsl.graph.conditions import Condition, require, require_at_least, require_equal
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, Size, product
from trtdsl.graph.spec import Spec, show
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import Ints, Sizes, axis, check_ints, check_sizes, flat, plain
from trtdsl.ops.constants import constant
from trtdsl.ops.promotion import Operand
from trtdsl.optional import F, torch


@dataclass(frozen=True, eq=False)
class Reshape(Op, tag="reshape"):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        check_sizes("shape", self.shape)
        require(self.shape.count(-1) <= 1, "Only one size can be -1.")
        known = product(size for size in self.shape if size != -1)
        require(known != 0, "No size can be 0.")
        shape = tuple(product(x.shape) // known if size == -1 else size for size in self.shape)
        problem = f"The input's elements don't make the shape {show(self.shape)}."
        require_equal(product(shape), product(x.shape), problem)
        return Spec(shape, x.dtype)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return b.reshape(x, b.output.shape)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape([int(size) for size in self.shape])


@dataclass(frozen=True, eq=False)
class Permute(Op, tag="permute"):
    dims: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        order = [axis(dim, x.ndim) for dim in self.dims]
        require(sorted(order) == list(range(x.ndim)), f"dims must name all {x.ndim} axes once.")
        return Spec(tuple(x.shape[dim] for dim in order), x.dtype)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        layer = b.net.add_shuffle(x)
        layer.first_transpose = [dim % len(self.dims) for dim in self.dims]
        return layer.get_output(0)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.dims)


@dataclass(frozen=True, eq=False)
class Expand(Op, tag="expand"):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        check_sizes("shape", self.shape)
        problem = f"Only sizes of 1 can grow, so the input can't become {show(self.shape)}."
        require(len(self.shape) >= x.ndim, problem)
        padded = (1,) * (len(self.shape) - x.ndim) + x.shape
        shape = (
            old if new == -1 else new if old == 1 else require_equal(old, new, problem)
            for old, new in zip(padded, self.shape, strict=True)
        )
        return Spec(tuple(shape), x.dtype)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        padded = (1,) * (b.output.ndim - b.inputs[0].ndim) + b.inputs[0].shape
        steps = tuple(int(size != 1) for size in padded)
        return b.slice(b.reshape(x, padded), (0,) * len(steps), b.output.shape, steps).get_output(0)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x.expand([int(size) for size in self.shape])


@dataclass(frozen=True, eq=False)
class PixelShuffle(Op, tag="pixel_shuffle"):
    upscale_factor: int

    def infer(self, x: Spec) -> Spec:
        check_ints("upscale_factor", (r := self.upscale_factor,), 1, 1)
        require(x.ndim >= 3, "The input needs channels, a height and a width.")
        *batch, c, h, w = x.shape
        require_equal(c % (r * r), 0, f"The channels must be a multiple of {r * r}.")
        return Spec((*batch, c // (r * r), h * r, w * r), x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        (*batch, c, h, w), r = x.shape, self.upscale_factor
        blocks = x.reshape(product(batch), c // (r * r), r, r, h, w)
        return blocks.permute(0, 1, 4, 2, 5, 3).reshape(*batch, c // (r * r), h * r, w * r)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return F.pixel_shuffle(x, self.upscale_factor)


@dataclass(frozen=True, eq=False)
class PixelUnshuffle(Op, tag="pixel_unshuffle"):
    downscale_factor: int

    def infer(self, x: Spec) -> Spec:
        check_ints("downscale_factor", (r := self.downscale_factor,), 1, 1)
        require(x.ndim >= 3, "The input needs channels, a height and a width.")
        *batch, c, h, w = x.shape
        for size in (h, w):
            require_equal(size % r, 0, f"The height and width must be multiples of {r}.")
        return Spec((*batch, c * r * r, h // r, w // r), x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        (*batch, c, h, w), r = x.shape, self.downscale_factor
        blocks = x.reshape(product(batch), c, h // r, r, w // r, r)
        return blocks.permute(0, 1, 3, 5, 2, 4).reshape(*batch, c * r * r, h // r, w // r)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return F.pixel_unshuffle(x, self.downscale_factor)


@dataclass(frozen=True, eq=False)
class RequireSize(Op, tag="require_size"):
    size: Size
    exact: bool

    def infer(self, x: Spec) -> Spec:
        check_sizes("size", (self.size,))
        problem = "The network doesn't take inputs of this size. Use another."
        (require_equal if self.exact else require_at_least)(self.size, 0, problem)
        return x

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return x

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return x


def require_size(x: Tensor, size: Size, exact: bool = False) -> Tensor:
    """`x`, in a network that refuses inputs unless `size` is at least 0, or if `exact`, is 0."""
    return apply(RequireSize(plain(size), bool(exact)), x)


def requiring(x: Tensor, conditions: Sequence[Condition]) -> Tensor:
    """`x`, bound to conditions that no layer's own shape rule states."""
    for condition in dict.fromkeys(conditions):
        x = require_size(x, condition.size, condition.exact)
    return x


def reshape(x: Tensor, *shape: Sizes) -> Tensor:
    return apply(Reshape(flat(shape)), x)


def permute(x: Tensor, *dims: Ints) -> Tensor:
    return apply(Permute(flat(dims)), x)


def expand(x: Tensor, *shape: Sizes) -> Tensor:
    return apply(Expand(flat(shape)), x)


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return apply(PixelShuffle(plain(upscale_factor)), x)


def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return apply(PixelUnshuffle(plain(downscale_factor)), x)


@operator
def full(shape: Sequence[Sizes], fill_value: Operand, *, dtype: object = None) -> Tensor:
    return expand(constant(fill_value, dtype), *shape)


@operator
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    check_tensors(x)
    a, b = axis(dim0, x.ndim), axis(dim1, x.ndim)
    return permute(x, [{a: b, b: a}.get(dim, dim) for dim in range(x.ndim)])


@operator
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    check_tensors(x)
    start, end = axis(start_dim, x.ndim or 1), axis(end_dim, x.ndim or 1) + 1
    require(start < end, "start_dim must not come after end_dim.")
    return reshape(x, (*x.shape[:start], product(x.shape[start:end]), *x.shape[end:]))


@operator
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    check_tensors(x)
    at = axis(dim, x.ndim + 1)
    return reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


@operator
def squeeze(x: Tensor, dim: Ints | None = None) -> Tensor:
    """Drop axes of size 1. A size that is known only at run time can't be judged, so is refused."""
    check_tensors(x)
    dims = range(x.ndim) if dim is None else [axis(d, x.ndim) for d in flat([dim])]
    require(
        all(isinstance(x.shape[d], int) for d in dims),
        "Whether a run-time size is 1 isn't known yet. Give dim, naming fixed sizes only.",
    )
    return reshape(x, [size for d, size in enumerate(x.shape) if d not in dims or size != 1])


@operator
def repeat(x: Tensor, *repeats: Sizes) -> Tensor:
    check_tensors(x)
    counts = flat(repeats)
    check_sizes("repeats", counts)
    require(len(counts) >= x.ndim, f"Give at least {x.ndim} counts, one for each axis.")
    x = reshape(x, (1,) * (len(counts) - x.ndim) + x.shape)
    for dim, count in enumerate(counts):
        if count != 1:
            before, after = x.shape[:dim], x.shape[dim:]
            x = flatten(expand(unsqueeze(x, dim), (*before, count, *after)), dim, dim + 1)
    return x
