"""Cutting a chain of convolutions into a UNet's levels.

A position is the gap before a convolution. Blocks cost least when they are alike, change their
width at their first convolution, and end where the names change most.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtdsl.models.unets.structure.chain import Chain
from trtdsl.models.unets.structure.inventory import (
    DECODER,
    Conv,
    closeness,
    natural,
    role_of,
    stage_of,
)

DOWNS = ("pool", "stride", "conv")
UPS = ("transposed", "resize", "resize_conv", "conv_resize")

MAX_BLOCK = 9
_KEPT, _SUMMED, _DECODERS, _MARGIN = 4, 20, 300, 6.0


@dataclass(frozen=True)
class Level:
    """The layers at one resolution, with the steps to the level below and back."""

    encoder: tuple[Conv, ...]
    down: Conv | None
    up: tuple[Conv, ...]
    """The convolution that belongs to the step up, and any others before the skip is joined."""
    join: str | None
    """It is "cat" or "add". The top level may have no skip."""
    decoder: tuple[Conv, ...]


@dataclass(frozen=True)
class Wiring:
    chain: Chain
    levels: tuple[Level, ...]
    bottom: tuple[Conv, ...]
    head: tuple[Conv, ...]
    down: str
    up: str
    skip_from: str
    """It is "block" for a level's result, and "input" for what enters the level."""
    cost: float

    @property
    def repeats(self) -> bool:
        """Whether it has to run a block twice, so that the model may well do so more often."""
        return any(a.encoder == b.encoder for a, b in itertools.pairwise(self.levels))

    @property
    def is_plausible(self) -> bool:
        """Any run of convolutions could pass for a UNet of sums, so more is asked of those."""
        if self.cost - self.chain.cost > _MARGIN + 1.5 * len(self.levels):
            return False
        if len(self.chain.branches.gates) > len(self.levels):
            return False
        widths = [c.outputs for level in self.levels for c in (*level.up, *level.decoder)[-1:]]
        widest = max(conv.outputs for conv in self.bottom or self.chain.convs)
        is_narrowing = widths == sorted(widths) and max(widths, default=math.inf) <= widest
        if widths[:1] == [widest]:
            is_narrowing &= len({conv.outputs for conv in self.chain.convs[:-1]}) <= 2
        return (self.has_concat or (is_narrowing and not self.repeats)) and self._holds_shortcuts()

    def _holds_shortcuts(self) -> bool:
        """Whether each ends within the block where it begins."""
        parts = [part for level in self.levels for part in (level.encoder, level.decoder)]
        ends = {
            conv.name: {each.outputs for each in block[index:]}
            for block in (*parts, self.bottom)
            for index, conv in enumerate(block)
        }
        shortcuts = self.chain.branches.shortcuts.items()
        return all(shortcut.outputs in ends.get(name, ()) for name, shortcut in shortcuts)

    @property
    def has_concat(self) -> bool:
        return self.levels[-1].join == "cat"

    @functools.cached_property
    def description(self) -> str:
        """The main path in running order, with a bar between levels. `block.*` is all of one."""
        parts = [
            *([*level.encoder, *filter(None, [level.down])] for level in self.levels),
            list(self.bottom),
            *([*level.up, *level.decoder] for level in reversed(self.levels)),
        ]
        parts[-1] += self.head
        names = [conv.name for conv in self.chain.convs]
        return " | ".join(" ".join(_shortened([c.name for c in part], names)) for part in parts)


def _shortened(part: list[str], names: list[str]) -> Iterator[str]:
    while part:
        run, path = part[:1], part[0].split(".")
        for module in (".".join(path[:depth]) for depth in range(1, len(path))):
            inside = sorted((name for name in names if name.startswith(f"{module}.")), key=natural)
            if len(inside) > 1 and inside == part[: len(inside)]:
                run = inside
                break
        yield f"{module}.*" if run[1:] else run[0]
        part = part[len(run) :]


@dataclass(frozen=True)
class _Decoder:
    joins: tuple[int, ...]
    """From the top level down, like `ups`. Where the top has no skip, it is where one would be."""
    ups: tuple[int, ...]
    kinds: tuple[str | None, ...]
    head: int
    up: str
    cost: float


class _Cutter:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.convs = chain, chain.convs
        self.widths = [self.convs[0].inputs, *(conv.outputs for conv in self.convs)]
        near = [(-1, -1), *(closeness(a.name, b.name) for a, b in itertools.pairwise(self.convs))]
        near.append((-1, -1))
        beside = [(near[max(p - 1, 0)], near[min(p + 1, len(near) - 1)]) for p in range(len(near))]
        self.splits = [1.0 * (own > min(pair)) for own, pair in zip(near, beside, strict=True)]
        self.breaks = [0.7 * (own < max(pair)) for own, pair in zip(near, beside, strict=True)]
        for p, (a, b) in enumerate(itertools.pairwise(self.convs), 1):
            self.splits[p] *= not _are_levels(a.name, b.name)
        self.block = functools.cache(self._block)
        self.level = functools.cache(self._level)

    def _block(self, start: int, end: int) -> float:
        convs = self.convs[start:end]
        cost = 0.5 * sum(conv.inputs != conv.outputs for conv in convs[1:])
        cost += sum(self.breaks[p] for p in range(start + 1, end) if not self.splits[p])
        cost += sum(3 * conv.is_even + 2 * (conv.form == "transposed") for conv in convs)
        return cost + 0.3 * max(len(convs) - 3, 0)

    def joins(self) -> Iterator[tuple[list[int], str]]:
        """A concat shows in the shapes. Sums don't, so they are sought at even distances."""
        count = len(self.convs)
        if cats := [p for p in range(count) if self.convs[p].inputs != self.widths[p]]:
            yield cats[::-1], "cat"
            return
        for last, step in itertools.product(range(count - 1, 1, -1), range(1, MAX_BLOCK + 2)):
            for depth in range(1 + (step > 1), 1 + last // (step + 1) + 1):
                found = list(range(last, 1, -step))[:depth]
                is_even = count - last <= step + 3 and found[-1] <= (depth + 1) * (step + 2) + 1
                if is_even and len(found) == depth:
                    yield found, "add"

    def decoders(self) -> Iterator[_Decoder]:
        count = len(self.convs)
        for (joins, kind), up in itertools.product(list(self.joins()), UPS):
            yield from self.decoder(joins, [kind] * len(joins), count, up, 0)
            if len(joins) > 1 and self.skip_width(joins[0]) == self.widths[0] and kind == "cat":
                yield from self.decoder(joins[1:], [kind] * (len(joins) - 1), joins[0], up, 1)
            for top in range(joins[0] + 1, count + (up != "resize")):
                may_be_up = self.is_transposed(top - 1) or (
                    top == count and self.convs[-1].may_transpose
                )
                if may_be_up if up == "transposed" else kind == "cat":
                    kinds = [None, *[kind] * len(joins)]
                    yield from self.decoder([top, *joins], kinds, count, up, 1 + 2 * (up != UPS[0]))

    def decoder(
        self, joins: list[int], kinds: Sequence[str | None], end: int, up: str, cost: float
    ) -> Iterator[_Decoder]:
        ups = [self.up(a, b, up) for b, a in zip(joins, [*joins[1:], None], strict=True)]
        if None in ups:
            return
        starts = [int(at) for at in ups if at is not None]
        lengths = [b - a for a, b in zip(joins[1:], starts, strict=False)]
        head = min(joins[0] + (lengths[0] if lengths else MAX_BLOCK), len(self.convs) - 1, end)
        head = end if end < len(self.convs) else max(head, joins[0])
        if max(lengths, default=0) > MAX_BLOCK or end - head > 4:
            return
        for start, join, stop in zip(starts, joins, [head, *starts], strict=False):
            cost += (
                self.block(join, stop)
                + self.block(start + 1, join)
                + 0.3 * max(join - start - 1, 0)
            )
            cost += 0.5 * (
                self.splits[start] * self.splits[join] + min(self.splits[start], join == start)
            )
            if start < join:
                own = self.convs[start]
                cost += 1.0 * (up != "transposed" and own.is_even) + 0.01 * UPS.index(up)
                cost += 0.05 * (up == "transposed" and not self.is_transposed(start))
            if kinds[-1] == "add":
                cost += 0.2 * (start == join) - 0.3
        cost += self.block(head, len(self.convs) - 1) + 0.7 * max(len(self.convs) - 1 - head, 0)
        cost += 0.7 * sum(a != b for a, b in itertools.pairwise(lengths))
        cost += 0.7 * (bool(lengths) and head - joins[0] < lengths[0] - 1)
        if kinds[-1] == "add":
            roles = [role_of(self.convs[start].name) for start in starts]
            cost += 0.3 * (len(set(roles)) - 1) + 2
            stages = [stage_of(conv.name) for conv in self.convs]
            cost += 0.7 * stages[: starts[-1]].count(DECODER)
            cost += 0.7 * sum(stage not in (None, DECODER) for stage in stages[starts[-1] :])
        yield _Decoder(tuple(joins), tuple(starts), tuple(kinds), head, up, cost)

    def up(self, after: int | None, join: int, up: str) -> int | None:
        """The position of the step up that leads to `join`."""
        if up == "resize":
            return join
        first = max(join - 4, 1) if after is None else after
        if up != "transposed":
            return join - 1 if first < join and self.convs[join - 1].form == "plain" else None
        evident = [p for p in range(first, join) if self.is_transposed(p)]
        if even := [p for p in evident if self.convs[p].is_even]:
            return even[-1]
        if first < join and self.convs[join - 1].may_transpose and not evident[1:]:
            return join - 1
        return evident[-1] if evident else None

    def is_transposed(self, at: int) -> bool:
        conv = self.convs[at]
        return conv.form == "transposed" or (conv.may_transpose and conv.is_even)

    def skip_width(self, join: int) -> int:
        inputs = self.convs[join].inputs if join < len(self.convs) else 0
        return inputs - self.widths[join] or self.widths[join]

    def encoders(
        self, decoder: _Decoder, down: str, skip_from: str
    ) -> list[tuple[float, tuple[int, ...]]]:
        """The positions of the steps down."""
        end = decoder.ups[-1]
        beam: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
        for join, kind in zip(decoder.joins, decoder.kinds, strict=True):
            longer = []
            for cost, cuts in beam:
                start = cuts[-1] if cuts else 0
                for cut in range(start, min(start + MAX_BLOCK + 1, end) + 1):
                    width = self.widths[cut if skip_from == "block" else start]
                    if kind is None or width == self.skip_width(join):
                        longer.append((cost + self.level(cuts[-2:], cut, down), (*cuts, cut)))
            beam = sorted(each for each in longer if each[0] < math.inf)[: 3 * _KEPT]
        whole = [(cost + self.level(cuts[-2:], end, down, True), cuts) for cost, cuts in beam]
        return sorted(each for each in whole if each[0] < math.inf)[:_KEPT]

    def _level(self, cuts: tuple[int, ...], end: int, down: str, is_bottom: bool = False) -> float:
        start = cuts[-1] if cuts else 0
        if not cuts:
            return self.block(0, end) + self.cut(end, down) + 0.5 * (end == 0)
        if start == end:  # the block above runs again
            is_repeatable = len(cuts) > 1 and self.widths[cuts[-2]] == self.widths[start]
            return 0.6 if is_repeatable and down == "pool" and not is_bottom else math.inf
        if end - start > MAX_BLOCK + 1 or (down != "pool" and self.convs[start].form != "plain"):
            return math.inf
        is_strided = down != "pool" and self.convs[start].is_even
        cost = self.block(start + (down == "conv"), end) - 3 * (is_strided and down == "stride")
        cost += 0.5 * (is_strided and down == "stride" and end - start > 1)
        cost += 1.0 * (down == "conv" and end - start == 1)
        above = start - (cuts[-2] if len(cuts) > 1 else -(down == "conv"))
        cost += (above not in (0, end - start)) * (0.4 if is_bottom or len(cuts) == 1 else 0.7)
        return cost + (0 if is_bottom else self.cut(end, down))

    def cut(self, at: int, down: str) -> float:
        if down != "conv" or at + 1 >= len(self.splits):
            return self.splits[at] + 0.01 * (down == "stride")
        sides = self.splits[at : at + 2]
        return min(sides) + (0.4 * max(sides) + 0.02) * (not self.convs[at].is_even)

    def wiring(
        self, decoder: _Decoder, cuts: tuple[int, ...], down: str, skip_from: str, cost: float
    ) -> Wiring:
        convs, own = self.convs, down == "conv"
        starts = [0, *(cut + own for cut in cuts)]
        stops = [decoder.head, *decoder.ups]
        levels: list[Level] = []
        for i, cut in enumerate(cuts):
            is_repeated = i > 0 and cut == cuts[i - 1]
            levels.append(
                Level(
                    levels[-1].encoder if is_repeated else convs[starts[i] : cut],
                    convs[cut] if own else None,
                    convs[decoder.ups[i] : decoder.joins[i]],
                    decoder.kinds[i],
                    convs[decoder.joins[i] : stops[i]],
                )
            )
        bottom, head = convs[starts[-1] : decoder.ups[-1]], convs[decoder.head :]
        return Wiring(self.chain, tuple(levels), bottom, head, down, decoder.up, skip_from, cost)


def _are_levels(*names: str) -> bool:
    """Whether they are in neighbouring modules of one list, as `down.1.conv` and `down.2.conv`."""
    a, b = (re.match(r"(\D*)(\d{1,9})\.", name) for name in names)
    return bool(a and b and a[1] == b[1] and abs(int(a[2]) - int(b[2])) == 1)


def _has_concat(chain: Chain) -> bool:
    return any(a.outputs != b.inputs for a, b in itertools.pairwise(chain.convs))


def wirings(chains: Sequence[Chain]) -> list[Wiring]:
    """The likeliest first."""
    summed = [chain for chain in chains if not _has_concat(chain)]
    cutters = [_Cutter(chain) for chain in chains if chain not in summed[_SUMMED:]]
    decoders = [(c.chain.cost + each.cost, c, each) for c in cutters for each in c.decoders()]
    decoders.sort(key=lambda each: each[0])
    found, least = list[Wiring](), math.inf
    for so_far, cutter, decoder in decoders[:_DECODERS]:
        if so_far > least + _MARGIN:
            break
        is_image = cutter.skip_width(decoder.joins[0]) == cutter.widths[0]
        unusual = 0 if is_image or decoder.kinds[0] is None else 1.5
        for down, skip_from in itertools.product(DOWNS, ("block", "input")):
            for cost, cuts in cutter.encoders(decoder, down, skip_from):
                cost += so_far + unusual * (skip_from == "input")
                if cost <= least + _MARGIN:
                    wiring = cutter.wiring(decoder, cuts, down, skip_from, cost)
                    if wiring.is_plausible:
                        least = min(least, cost)
                        found.append(wiring)
    found.sort(key=lambda wiring: wiring.cost)
    return [wiring for wiring in found if wiring.cost <= least + _MARGIN]
