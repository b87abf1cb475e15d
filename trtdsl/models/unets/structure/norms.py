"""Which convolution each norm and each PReLU belongs to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trtdsl.models.unets.structure.inventory import (
    Conv,
    Inventory,
    likeness,
    natural,
    shared_modules,
)

Slot: TypeAlias = tuple[str, bool]
"""A convolution's name, and whether the place is before it."""

_Measure: TypeAlias = Callable[[str, Conv, bool], int]
"""How far a layer is from a convolution, if it stands before that or after it."""

_ORDERS = ["by_position", "by_name"]
_SHUFFLES = [(0, 1, 2), (1, 0, 2), (0, 2, 1), (2, 1, 0), (1, 2, 0), (2, 0, 1)]


@dataclass(frozen=True)
class Pairing:
    layers: Mapping[Slot, str]
    is_evident: bool
    """Whether each layer stands next to its convolution, or each is named after it."""
    misfits: int
    """How many found no place, or only one on the other side."""


def pairings(
    layers: Inventory, widths: Mapping[str, int | None], convs: Sequence[Conv], before: bool
) -> dict[Any, Pairing]:
    """The ways to pair them, the likeliest first, by the value of `norm_order`.

    A tuple says that within a block, the first convolution has the norm at its first index, and
    so on, among the norms of one width sorted by name.
    """
    order = [name for name in layers.order if name in widths or name in layers.convs]
    place = {name: index for index, name in enumerate(order)}

    def apart(name: str, conv: Conv, is_before: bool) -> int:
        distance = (place[conv.name] - place[name]) * (1 if is_before else -1)
        return distance if distance > 0 else len(order) - distance

    def alike(name: str, conv: Conv, _: bool) -> int:
        return 0 if _is_numbered(name) else -likeness(conv.name, name)

    def shuffled(shuffle: tuple[int, ...]) -> _Measure:
        def turn(name: str, conv: Conv, is_before: bool) -> int:
            depth, width = shared_modules(name, conv.name), widths[name]
            near = [n for n in widths if widths[n] == width and shared_modules(n, name) >= depth]
            peers = [c for c in convs if shared_modules(c.name, name) >= depth]
            at = [c for c in peers if _fits(c, is_before, width)].index(conv)
            wanted = shuffle[at] if at < len(shuffle) else at
            return abs(sorted(near, key=natural).index(name) - wanted)

        return turn

    found: dict[Any, Pairing] = {}
    has_names = not all(map(_is_numbered, widths))
    measures: list[list[_Measure]] = [
        [apart, alike],
        [alike, apart],
        *([shuffled(each)] for each in _SHUFFLES),
    ]
    for key, measure in zip([*_ORDERS, *_SHUFFLES * has_names], measures, strict=False):
        pairs, is_clear = _matched(widths, convs, before, measure)
        by_name = {conv.name: conv for conv in convs}
        is_next = {n: apart(n, by_name[c], side) == 1 for (c, side), n in pairs.items()}
        if key == "by_name":
            is_next = {n: is_next[n] if _is_numbered(n) else n in is_clear for n in is_next}
        misfits = 3 * (len(widths) - len(pairs)) + sum(side != before for _, side in pairs)
        found[key] = Pairing(pairs, key in _ORDERS and all(is_next.values()), misfits)
    return dict(sorted(found.items(), key=lambda each: (each[1].misfits, not each[1].is_evident)))


def _matched(
    widths: Mapping[str, int | None],
    convs: Sequence[Conv],
    before: bool,
    measures: Sequence[_Measure],
) -> tuple[dict[Slot, str], set[str]]:
    """The nearest pairs first. Also the layers for which the first measure left no doubt."""
    options = []
    for (name, width), conv in itertools.product(widths.items(), convs):
        for side in (side for side in (before, not before) if _fits(conv, side, width)):
            distances = [measure(name, conv, side) for measure in measures]
            depth = shared_modules(name, conv.name)
            options.append(((-depth, side != before, *distances), name, (conv.name, side)))
    options.sort(key=lambda option: option[0])
    pairs: dict[Slot, str] = {}
    is_clear = set()
    for rank, name, slot in options:
        if slot not in pairs and name not in pairs.values():
            free = [r for r, n, s in options if n == name and s not in pairs and r[:3] == rank[:3]]
            is_clear |= {name} if len(free) == 1 else set()
            pairs[slot] = name
    return pairs, is_clear


def _fits(conv: Conv, is_before: bool, width: int | None) -> bool:
    """A PReLU with one slope has no width."""
    return width in (None, conv.inputs if is_before else conv.outputs)


def _is_numbered(name: str) -> bool:
    return name.rpartition(".")[2].isdecimal()
