"""The count behind each size that depends on data, and whether any list was cut short."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from trtdsl import ops
from trtdsl.graph.size import Size
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.guards import depends_on_data


@dataclass(frozen=True)
class Count:
    """A Python number that depends on data."""

    value: Tensor
    most: Size | None = None


@dataclass
class Ledger:
    max_count: int | None
    checks: list[Tensor] = field(default_factory=list)
    """Each is false if a list was cut short."""
    masks: dict[Tensor, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The indices and the count of each mask that has been read."""
    _counts: dict[Any, Tensor] = field(default_factory=dict)

    def note(self, size: Any, count: Tensor) -> None:
        """`size` is the export's."""
        if depends_on_data(size):
            self._counts[size.node.expr] = count.to("int64")

    def counts_of(self, example: Any) -> dict[int, Tensor]:
        """For each padded axis of one of the export's tensors, how much of it is real."""
        sizes = enumerate(getattr(example, "shape", ()))
        known = {dim: size.node.expr for dim, size in sizes if depends_on_data(size)}
        return {dim: self._counts[size] for dim, size in known.items() if size in self._counts}

    def has_lost(self, example: Any) -> bool:
        """Whether an axis is made of counted ones, but has no count itself."""
        live = {symbol for size in self._counts for symbol in size.free_symbols}
        sizes = (size.node.expr for size in getattr(example, "shape", ()) if depends_on_data(size))
        return any(size not in self._counts and size.free_symbols & live for size in sizes)

    def outputs(self, name: str, x: Tensor, example: Any) -> dict[str, Tensor]:
        """A result with zeros for its padding, and its count."""
        counts = self.counts_of(example)
        return {name: filled(x, counts, 0)} | {
            f"{name}_count{f'_{dim}' * (len(counts) > 1)}": count.to("int32")
            for dim, count in counts.items()
        }

    def complete(self) -> Tensor:
        return functools.reduce(ops.logical_and, self.checks)


def is_real(x: Tensor, counts: dict[int, Tensor]) -> Tensor:
    """A mask that broadcasts to `x`."""
    masks = (
        (ops.arange(x.shape[dim]) < count).reshape((-1,) + (1,) * (x.ndim - dim - 1))
        for dim, count in counts.items()
    )
    return functools.reduce(ops.logical_and, masks)


def filled(x: Tensor, counts: dict[int, Tensor], value: Any) -> Tensor:
    """`x` with `value` for its padding."""
    if not counts:
        return x
    if x.dtype == "bool":
        return x | ~is_real(x, counts) if value else x & is_real(x, counts)
    return ops.where(is_real(x, counts), x, value).to(x.dtype)
