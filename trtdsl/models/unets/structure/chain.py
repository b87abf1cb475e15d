"""The order in which the convolutions of the main path run.

Channels must fit from each to the next, directly or through a concat with an earlier map. Of the
orders that remain, those that follow the names and the declared order cost least. A kind of step
costs little once it has been taken, as a model treats all its levels alike. Where the levels have
one width, any order fits, so words such as "encoder" and "up" count too.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trtdsl.models.unets.structure.branches import Branches
from trtdsl.models.unets.structure.inventory import (
    DECODER,
    Conv,
    Inventory,
    natural,
    role_of,
    stage_of,
    tokens,
)

_Path: TypeAlias = tuple[int | str, ...]

_BEAM, _STEPS, _ALIKE, _MARGIN = 120, 900, 6, 10.0
_NEW, _REPEATED = 0.5, 0.05
_UNUSED, _TOO_EARLY = 4.0, 3.0


@dataclass(frozen=True, eq=False)
class Chain:
    convs: tuple[Conv, ...]
    branches: Branches
    side_heads: tuple[Conv, ...]
    unused: tuple[str, ...]
    cost: float


@dataclass(frozen=True)
class _Partial:
    convs: tuple[Conv, ...]
    left: int
    """A bit for each convolution that is still to be placed."""
    reach: int | None = None
    """The last concat read the input of this convolution. The next one reads an earlier map."""
    steps: frozenset[tuple[object, ...]] = frozenset()
    cost: float = 0


class _Tree:
    """The names as a tree whose branches are in order."""

    def __init__(self, names: Sequence[str], order: Sequence[str], split: Callable[[str], _Path]):
        self.paths = {name: (*split(name), name) for name in names}
        self.under: dict[_Path, int] = {}
        self.children: dict[_Path, list[_Path]] = {}
        for name in (name for name in order if name in self.paths):
            path = self.paths[name]
            for depth in range(1, len(path) + 1):
                if path[:depth] not in self.under:
                    self.children.setdefault(path[: depth - 1], []).append(path[:depth])
                self.under[path[:depth]] = self.under.get(path[:depth], 0) | 1 << names.index(name)
        self.lists = {path for path, children in self.children.items() if _is_list(children)}
        """Each level of a UNet takes one item from these."""
        self.words_have_order = split is not tokens

    def step(self, last: str | None, name: str, left: int) -> float:
        """The cost of leaving branches unfinished, and of entering others out of turn."""
        old, new = self.paths[last] if last else (), self.paths[name]
        depth = next((d for d, part in enumerate(old) if part != new[d]), 0)
        unfinished = [d for d in range(depth + 1, len(old)) if self.under[old[:d]] & left]
        cost = min(sum(0.15 if old[:d] in self.lists else 1 for d in unfinished), 1.5)
        for d in range(depth, len(new)):
            siblings = self.children[new[:d]]
            at = siblings.index(old[: d + 1]) if last and d == depth else -1
            later = [each for each in siblings[at + 1 :] if self.under[each] & left]
            earlier = [
                each for each in siblings[: at if at >= 0 else None] if self.under[each] & left
            ]
            is_ordered = self.words_have_order or isinstance(new[d], int)
            if new[: d + 1] in later[:1]:
                continue
            cost += (0.6 if new[: d + 1] in earlier[-1:] else 1.2) if is_ordered else 0.15
        return cost


def _is_list(children: list[_Path]) -> bool:
    """In a block's Sequential, norms and activations leave gaps between the numbers."""
    numbers = sorted(int(child[-1]) for child in children if str(child[-1]).isdecimal())
    is_first = not any(str(part).isdecimal() for part in children[0][:-1])
    return is_first and len(numbers) == len(children) and numbers[-1] - numbers[0] < len(numbers)


def chains(layers: Inventory, branches: Branches) -> list[Chain]:
    """Those that can't go on as well, at a cost for each convolution that they leave unused."""
    names = [name for name in layers.convs if name not in branches.names]
    trees = [_Tree(names, sorted(names, key=natural), tokens)]
    if not layers.is_sorted:
        trees.append(_Tree(names, layers.order, lambda name: tuple(name.split("."))))
    readings = [(1 << i, conv) for i, name in enumerate(names) for conv in layers.convs[name]]
    found: dict[tuple[Conv, ...], Chain] = {}
    stages = [
        sum(1 << i for i, name in enumerate(names) if stage_of(name) == stage)
        for stage in range(DECODER + 1)
    ]
    for tree in trees:
        beam = [_Partial((), (1 << len(names)) - 1)]
        while beam:
            longer = list[_Partial]()
            for partial in beam:
                if len(longer) > _STEPS:
                    break
                following = list(_following(partial, readings, tree, layers, stages))
                longer += following
                if partial.convs and (chain := _ended(partial, readings, branches, not following)):
                    old = found.get(chain.convs, chain)
                    found[chain.convs] = min(old, chain, key=lambda each: each.cost)
            beam = _likeliest(longer)
    return list(found.values())


def _likeliest(partials: list[_Partial]) -> list[_Partial]:
    """Only a few of those that have the same future, so that others aren't crowded out."""
    kept, counts = list[_Partial](), Counter[object]()
    for partial in sorted(partials, key=lambda partial: partial.cost):
        if len(kept) == _BEAM or (kept and partial.cost > kept[0].cost + _MARGIN):
            break
        counts[future := (partial.left, partial.convs[-1], partial.reach)] += 1
        kept += [partial] * (counts[future] <= _ALIKE)
    return kept


def _following(
    partial: _Partial,
    readings: list[tuple[int, Conv]],
    tree: _Tree,
    layers: Inventory,
    stages: list[int],
) -> Iterator[_Partial]:
    """`stages` has the bits of the convolutions that are named after each."""
    convs, last = partial.convs, partial.convs[-1] if partial.convs else None
    earlier = {conv.inputs: index for index, conv in enumerate(convs[: partial.reach])}
    for bit, conv in readings:
        if not bit & partial.left:
            continue
        reach = partial.reach
        skip = conv.inputs - last.outputs if last else 0
        if skip and (reach := earlier.get(skip)) is None:
            continue
        cost = tree.step(last.name if last else None, conv.name, partial.left)
        step = _kind_of_step(last.name if last else "", conv.name)
        cost = cost * _REPEATED if step in partial.steps else cost + _NEW
        if last is None:
            cost += 3 * any(other[0].inputs < conv.inputs for other in layers.convs.values())
            cost += 3 * (conv.form == "depthwise" and conv.inputs > 4)
        elif last.outputs == conv.inputs and _are_both_up(last, conv, reach is not None):
            cost += 2
        if reach is not None and partial.reach is None:  # the decoder begins, so the widest is past
            widest = max(each.outputs for each in convs)
            rest = [layers.convs[c.name] for b, c in readings if b & partial.left]
            cost += 4 * any(min(each.outputs for each in ways) > widest for ways in rest)
        if (stage := stage_of(conv.name)) and not stages[stage] & ~partial.left:  # it begins here
            cost += _TOO_EARLY * any(bits & partial.left for bits in stages[:stage])
        cost += 1.0 * (conv is not layers.convs[conv.name][0] and not conv.is_even)
        left, steps = partial.left ^ bit, partial.steps | {step}
        yield _Partial((*convs, conv), left, reach, steps, partial.cost + cost)


@functools.lru_cache(2**14)
def _kind_of_step(*names: str) -> tuple[object, ...]:
    """The first number in a name is its level's, so only the difference of those counts."""
    parts = [re.split(r"(\d{1,9})", name, maxsplit=1) for name in names]
    a, b = (int(each[1]) if each[1:] else None for each in parts)
    rests = [
        re.sub(rf"(?<=[a-z]){n}(?=[a-z_])", "", p[-1]) for p, n in zip(parts, (a, b), strict=True)
    ]
    (first, _, own), (second, _, next_one) = (name.rpartition(".") for name in names)
    if first == second != "" and not own.isdecimal() and not re.search(r"\d.*\d", own):
        return own, next_one  # all blocks of one class run their layers in one order
    return parts[0][0], parts[1][0], *rests, None if a is None or b is None else b - a


def _are_both_up(a: Conv, b: Conv, is_decoding: bool) -> bool:
    if a.form == b.form == "transposed":
        return True
    return a.is_even and b.is_even and (is_decoding or max(a.kernel) == 2)


def _ended(
    partial: _Partial, readings: list[tuple[int, Conv]], branches: Branches, is_stuck: bool
) -> Chain | None:
    head, widths = partial.convs[-1], {conv.outputs for conv in partial.convs[:-1]}
    rest = {conv.name: conv for bit, conv in readings[::-1] if bit & partial.left}
    sides = [
        c for c in rest.values() if c.outputs == head.outputs < c.inputs and c.inputs in widths
    ]
    unused = tuple(name for name, conv in rest.items() if conv not in sides)
    if unused and not is_stuck:
        return None
    cost = partial.cost + branches.cost + 0.5 * bool(sides) + _UNUSED * len(unused)
    if role_of(head.name) != head.name:  # side heads are the ones that get numbers
        cost += 1.0 * any(role_of(side.name) == side.name for side in sides)
    return Chain(partial.convs, branches, tuple(sides), unused[::-1], cost)
