"""ONNX's pooling, whose padding may differ between the two ends of an axis."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trtdsl import ops
from trtdsl.errors import check_choice
from trtdsl.frontends.onnx.registry import converts
from trtdsl.frontends.onnx.values import Value, tensor
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Size, maximum, product
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import check_ints, pad_order

Margins: TypeAlias = list[tuple[Size, Size]]


def margins_of(
    x: Tensor,
    auto_pad: str,
    pads: Sequence[int] | None,
    reach: Sequence[int],
    strides: Sequence[int],
) -> Margins:
    """What goes before and after each spatial axis."""
    check_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    rank = x.ndim - 2
    check_ints("strides", tuple(strides), rank, 1)
    if not auto_pad.startswith("SAME"):
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        check_ints("pads", tuple(pads), 2 * rank, 0)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    margins = []
    for size, extent, step in zip(x.shape[2:], reach, strides, strict=True):
        total = extent - 1 - (size - 1) % step
        total = total if extent >= step else maximum(total, 0)
        less, more = total // 2, total - total // 2
        margins.append((less, more) if auto_pad == "SAME_UPPER" else (more, less))
    return margins


def padded(x: Tensor, margins: Margins, value: float = 0) -> Tensor:
    sides = pad_order(margins)
    return x if all(side == 0 for side in sides) else ops.pad(x, sides, value=value)


@dataclass(frozen=True)
class _Windows:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    margins: Margins
    overhangs: Margins
    """What `ceil_mode` adds to the margins."""

    @staticmethod
    def of(
        x: Tensor,
        kernel: Sequence[int],
        auto_pad: str,
        ceil_mode: int,
        dilations: Any,
        pads: Any,
        strides: Any,
    ) -> "_Windows":
        require(3 <= x.ndim <= 5, "Its input needs 3, 4 or 5 dimensions.")
        strides, dilations = (each or [1] * len(kernel) for each in (strides, dilations))
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        margins = margins_of(x, auto_pad, pads, reach, strides)
        overhangs: Margins = [(0, 0)] * len(margins)
        if ceil_mode and not auto_pad.startswith("SAME"):
            axes = zip(margins, strides, reach, strict=True)
            overhangs = [(0, min(step - 1, n - 1 - int(after))) for (_, after), step, n in axes]
        return _Windows(kernel, strides, dilations, margins, overhangs)

    def counts(self, x: Tensor) -> list[Size]:
        sizes = []
        for dim, size in enumerate(x.shape[2:]):
            whole = size + sum(self.margins[dim]) + sum(self.overhangs[dim])
            reach = (self.kernel[dim] - 1) * self.dilations[dim] + 1
            sizes.append((whole - reach) // self.strides[dim] + 1)
        return sizes

    def in_torch(self, x: Tensor) -> dict[str, Any] | None:
        """PyTorch's arguments for these windows. Its ceil_mode can stand for a longer end."""
        padding = [before for before, _ in self.margins]
        if not all(
            isinstance(n, int) and 2 * n <= k for n, k in zip(padding, self.kernel, strict=True)
        ):
            return None
        for ceil_mode in (False, True):
            theirs = _Windows.of(
                x, self.kernel, "NOTSET", ceil_mode, self.dilations, padding * 2, self.strides
            )
            if theirs.counts(x) == self.counts(x):
                window = {"kernel_size": self.kernel, "stride": self.strides}
                return window | {"padding": padding, "ceil_mode": ceil_mode}
        return None

    def means(self, x: Tensor) -> Any:
        """Of each whole window, on an input that has its margins already."""
        x = padded(x, self.overhangs)
        if max(self.dilations) == 1:
            return getattr(ops, f"avg_pool{x.ndim - 2}d")(x, self.kernel, self.strides)
        none: Margins = [(0, 0)] * len(self.kernel)
        counts = dataclasses.replace(self, margins=none, overhangs=none).counts(x)
        for dim, count in enumerate(counts):
            starts = ops.arange(count)[:, None] * self.strides[dim]
            places = starts + ops.arange(self.kernel[dim]) * self.dilations[dim]
            x = ops.index_select(x, dim + 2, places).mean(dim + 3)
        return x


@converts("MaxPool")
def max_pool(
    data: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    kernel_shape: Sequence[int],
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    outputs: int,
) -> Any:
    x = tensor(data).to("float32")
    windows = _Windows.of(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    pool, arguments = getattr(ops, f"max_pool{x.ndim - 2}d"), windows.in_torch(x)
    if arguments is None:
        require(outputs == 1, "Its indices are supported only with the padding that PyTorch has.")
        pairs = zip(windows.margins, windows.overhangs, strict=True)
        x = padded(x, [(before, after + more) for (before, after), (_, more) in pairs], -math.inf)
        arguments = {"kernel_size": kernel_shape, "stride": windows.strides}
    if outputs == 1:
        return pool(x, dilation=windows.dilations, **arguments).to(tensor(data).dtype)
    y, places = pool(x, dilation=windows.dilations, return_indices=True, **arguments)
    if storage_order:
        rest, places = places, 0
        for size in reversed(x.shape[2:]):
            rest, places = rest // size, places * size + rest % size
    maps = ops.arange(product(x.shape[:2])).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return y.to(tensor(data).dtype), places + maps * product(x.shape[2:])


@converts("AveragePool")
def average_pool(
    data: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    kernel_shape: Sequence[int],
    pads: Any = None,
    strides: Any = None,
) -> Any:
    x = tensor(data)
    windows = _Windows.of(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    is_even = all(before == after for before, after in windows.margins)
    arguments = windows.in_torch(x)
    if arguments and max(windows.dilations) == 1 and (is_even or not count_include_pad):
        pool = getattr(ops, f"avg_pool{x.ndim - 2}d")
        return pool(x, count_include_pad=bool(count_include_pad), **arguments)
    counted = padded(ops.full((1, 1, *x.shape[2:]), 1.0), windows.margins, count_include_pad)
    return windows.means(padded(x, windows.margins)) / windows.means(counted)


@converts("LpPool")
def lp_pool(
    data: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    kernel_shape: Sequence[int],
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    x = tensor(data)
    windows = _Windows.of(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    with scope(precision="fp32"):
        means = windows.means(padded(abs(x) ** p, windows.margins))
        return (means * math.prod(kernel_shape)) ** (1 / p)


@converts("GlobalAveragePool")
def global_average_pool(x: Value) -> Tensor:
    return tensor(x).mean(range(2, x.ndim), keepdim=True)


@converts("GlobalMaxPool")
def global_max_pool(x: Value) -> Tensor:
    return tensor(x).amax(range(2, x.ndim), keepdim=True)


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Tensor:
    with scope(precision="fp32"):
        return (abs(tensor(x)) ** p).sum(range(2, x.ndim), keepdim=True) ** (1 / p)
