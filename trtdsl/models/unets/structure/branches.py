"""Convolutions that may lie beside a UNet's main path: attention gates and shortcuts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trtdsl.models.unets.structure.inventory import (
    Conv,
    Inventory,
    closeness,
    likeness,
    natural,
    role_of,
    shared_modules,
)

_SHORTCUT = re.compile(r"short|skip|resid|res_?conv|conv_?res|proj|ident|downsample|\bres\b", re.I)
_MOST_ROLES = 3


@dataclass(frozen=True)
class Gate:
    """An attention gate (Oktay et al., 2018): skip * sigmoid(score(relu(first + second)))."""

    first: Conv
    second: Conv
    score: Conv
    after: Conv | None

    @property
    def convs(self) -> list[Conv]:
        return [self.first, self.second, self.score, *([self.after] if self.after else [])]


@dataclass(frozen=True)
class Branches:
    gates: tuple[Gate, ...]
    shortcuts: Mapping[str, Conv]
    """By the name of the first convolution that each goes round."""

    @property
    def cost(self) -> float:
        """Layers of one gate or one residual block are usually in one module."""
        loose = [(gate.first.name, gate.score.name) for gate in self.gates]
        loose += [(c.name, main) for main, c in self.shortcuts.items() if not _is_named(c, main)]
        twins = [
            c for main, c in self.shortcuts.items() if not (c.is_pointwise or _is_named(c, main))
        ]
        return 0.5 * sum(not shared_modules(*pair) for pair in loose) + 0.7 * len(twins)

    @property
    def names(self) -> set[str]:
        gated = [conv for gate in self.gates for conv in gate.convs]
        return {conv.name for conv in [*gated, *self.shortcuts.values()]}


def possible_branches(layers: Inventory) -> Iterator[Branches]:
    """Shapes allow several, of which few leave a main path whose channels fit."""
    plain = [readings[0] for readings in layers.convs.values() if readings[0].form == "plain"]
    gates = _gates(plain, layers.order)
    kinds = [role_of(gate.score.name) for gate in gates]
    counts = {len(gates), max(len(gates) - 1, 0), *map(kinds.index, kinds)}
    for count in sorted(counts, reverse=True):
        taken = Branches(tuple(gates[:count]), {}).names
        pairs = _shortcuts([conv for conv in plain if conv.name not in taken], layers.order)
        roles = list(dict.fromkeys(role_of(conv.name) for conv in pairs.values()))
        named = {name for name, conv in pairs.items() if _is_named(conv, name)}
        subsets = [set(), set(pairs), named, {k for k, v in pairs.items() if v.is_pointwise}]
        for left_out in roles if len(roles) <= _MOST_ROLES else ():
            subsets.append({name for name, conv in pairs.items() if role_of(conv.name) != left_out})
        for subset in dict.fromkeys(map(frozenset, subsets)):
            yield Branches(tuple(gates[:count]), {k: v for k, v in pairs.items() if k in subset})


def _nearness(a: Conv, b: Conv, order: list[str]) -> tuple[int, ...]:
    distance = abs(order.index(a.name) - order.index(b.name))
    return shared_modules(a.name, b.name), likeness(a.name, b.name), -distance


def _gates(convs: list[Conv], order: list[str]) -> list[Gate]:
    """The most closely knit first. Heads of one class have a score's shape, so may come last."""
    free, found = [conv for conv in convs if max(conv.kernel) <= 2], list[Gate]()
    while True:
        options = []
        for score in (conv for conv in free if conv.outputs == 1 and conv.is_pointwise):
            feeding = [conv for conv in free if conv is not score and conv.outputs == score.inputs]
            ranked = sorted(feeding, key=lambda conv: _nearness(conv, score, order), reverse=True)
            if len(ranked) >= 2 and any(conv.is_pointwise for conv in ranked[:2]):
                options.append((_nearness(ranked[1], score, order), score, ranked[:2]))
        if not options:
            return found
        (depth, *_), score, pair = max(options, key=lambda option: option[0])
        rest = [c for c in convs if c not in (score, *pair)]
        beside = [c for c in rest if depth and shared_modules(c.name, score.name) >= depth]
        is_after = len(beside) == 1 and beside[0].is_pointwise
        first, second = sorted(pair, key=lambda conv: natural(conv.name))
        found.append(Gate(first, second, score, beside[0] if is_after else None))
        free = [conv for conv in free if conv not in found[-1].convs]


def _shortcuts(convs: list[Conv], order: list[str]) -> dict[str, Conv]:
    """Each goes with the nearest convolution that takes the same input."""
    pairs = [(a, b) for a in convs for b in convs if _may_go_round(a, b, convs, order)]
    pairs.sort(key=lambda p: natural(p[1].name))
    pairs.sort(
        key=lambda p: (_nearness(p[0], p[1], order)[:2], _is_named(p[0], p[1].name)), reverse=True
    )
    found: dict[str, Conv] = {}
    taken: set[str] = set()
    for shortcut, main in pairs:
        if not {shortcut.name, main.name} & taken:
            found[main.name] = shortcut
            taken |= {shortcut.name, main.name}
    return found


def _may_go_round(shortcut: Conv, main: Conv, convs: list[Conv], order: list[str]) -> bool:
    if shortcut is main or shortcut.inputs != main.inputs or main.is_even:
        return False
    if shortcut.kernel == main.kernel and role_of(shortcut.name) == role_of(main.name):
        return False
    if shortcut.outputs != main.outputs:  # as where a block widens in two steps
        block = [c for c in convs if shared_modules(c.name, main.name) == main.name.count(".")]
        is_beside = shared_modules(shortcut.name, main.name) > 0
        if not is_beside or all(c.outputs != shortcut.outputs for c in block if c is not shortcut):
            return False
    if _is_named(shortcut, main.name) or (shortcut.is_pointwise and not main.is_pointwise):
        return True
    if shortcut.kernel != main.kernel or main.inputs == main.outputs or _is_named(main, ""):
        return False

    def company(conv: Conv) -> tuple[tuple[int, int], int]:
        following = [closeness(conv.name, c.name) for c in convs if c.inputs == conv.outputs]
        return max(following, default=(0, 0)), -order.index(conv.name)

    return company(shortcut) < company(main)


def _is_named(shortcut: Conv, main: str) -> bool:
    return len(_SHORTCUT.findall(shortcut.name)) > len(_SHORTCUT.findall(main))
