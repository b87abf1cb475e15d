"""Padding, in each of PyTorch's modes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtdsl.errors import check_choice
from trtdsl.graph.apply import apply, operator
from trtdsl.graph.conditions import require, require_at_least
from trtdsl.graph.op import ITensor, Lowering, Op
from trtdsl.graph.size import Shape, Size, bounds, maximum
from trtdsl.graph.spec import Spec
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_number, check_sizes, plain
from trtdsl.ops.indexing import sliced
from trtdsl.optional import F, torch

_MODES = {"constant": "FILL", "reflect": "REFLECT", "replicate": "CLAMP", "circular": "WRAP"}


@dataclass(frozen=True, eq=False)
class Pad(Op, tag="pad"):
    pad: Shape
    mode: str
    value: float

    def margins(self, ndim: int) -> list[tuple[Size, Size]]:
        """What is added before and after each axis, from the first axis on."""
        pairs = list(zip(self.pad[::2], self.pad[1::2], strict=True))
        return [*[(0, 0)] * (ndim - len(pairs)), *reversed(pairs)]

    def infer(self, x: Spec) -> Spec:
        check_choice("mode", self.mode, _MODES)
        check_sizes("pad", self.pad)
        check_number("value", self.value)
        axes, odd = divmod(len(self.pad), 2)
        require(not odd and axes <= x.ndim, "pad must be a pair of sizes for each padded axis.")
        if self.mode != "constant":
            fits = 1 <= axes <= 3 and x.ndim - axes in (1, 2)
            require(fits, f"{self.mode} padding needs a pair of sizes for each spatial axis.")
        shape = []
        for size, margins in zip(x.shape, self.margins(x.ndim), strict=True):
            if self.mode in ("reflect", "circular"):
                cropped = size - sum(maximum(-margin, 0) for margin in margins)
                most = size - 1 if self.mode == "reflect" else cropped
                for margin in margins:
                    problem = f"{self.mode} padding adds at most {most} to the size {size}."
                    require_at_least(most, margin, problem)
            shape.append(size + sum(margins))
        return Spec(tuple(shape), x.dtype)

    def expand(self, x: Tensor) -> Tensor | None:
        if all(margin == 0 for margin in self.pad):
            return x
        if self.mode != "circular" or all(bounds(margin)[0] >= 0 for margin in self.pad):
            return None
        for dim, (before, after) in enumerate(self.margins(x.ndim)):  # PyTorch crops, then wraps
            x = sliced(x, dim, maximum(-before, 0), x.shape[dim] - maximum(-after, 0))
        return pad(x, [maximum(margin, 0) for margin in self.pad], self.mode)

    def lower(self, b: Lowering, x: ITensor) -> ITensor:
        return padded(b, x, b.inputs[0], self.margins(b.output.ndim), self.mode, self.value)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        sides = [int(margin) for margin in self.pad]
        if self.mode != "constant":
            return F.pad(x, sides, self.mode)
        # PyTorch crops first, so it can't crop away what the other end adds.
        longer = F.pad(x, [max(side, 0) for side in sides], value=self.value)
        return F.pad(longer, [min(side, 0) for side in sides]) if min([0, *sides]) else longer


def padded(
    b: Lowering,
    x: ITensor,
    spec: Spec,
    margins: Sequence[tuple[Size, Size]],
    mode: str = "constant",
    value: float = 0,
) -> ITensor:
    start = tuple(-before for before, _ in margins)
    shape = tuple(size + sum(pair) for size, pair in zip(spec.shape, margins, strict=True))
    layer = b.slice(x, start, shape, (1,) * spec.ndim)
    layer.mode = getattr(b.trt.SampleMode, _MODES[mode])
    if mode == "constant" and value != 0:
        layer.set_input(4, b.constant(value, b.carrier(spec.dtype)))
    return layer.get_output(0)


@operator
def pad(
    x: Tensor, pad: Sequence[Size], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad from the last axis backwards. Sizes may be negative, or known only at run time."""
    require(mode == "constant" or not value, "Only constant padding takes a value.")
    return apply(Pad(plain(pad), mode, plain(value or 0)), x)
