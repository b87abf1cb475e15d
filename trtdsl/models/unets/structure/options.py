"""What a UNet's weights leave open: each option, as the network comes to need it."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.models import reading
from trtdsl.models.candidates import FORKS
from trtdsl.models.unets.structure.levels import Wiring

NAMES = (
    *("down", "up", "skip_from", "wiring", "extra_levels", "strides", "skip_order", "pooling"),
    *("resize_mode", "align_corners", "up_padding", "padding_mode", "zero_padded", "odd_sizes"),
    *("layer_order", "norm", "normed", "norm_groups", "norm_order", "eps", "activation"),
    *("decoder_activation", "activated", "residual", "residual_span", "gate_from", "gate_order"),
    *("side_heads", "side_resize", "add_input", "final_activation"),
)

EXTRA_LEVELS = range(5)

_KIND = ("down", "up", "skip_from")
_FITS = ("crop", "to_skip", "nearest", "linear", "linear_aligned")
_DOUBT = 1.0
"""Wirings whose costs differ by less are as likely as each other."""
_MOST_WIRINGS = 64


class Options:
    """One that wasn't given takes its first candidate, and is noted as open."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.open: dict[str, Sequence[Any]] = {}
        self.taken: dict[str, Any] = {}
        self._likely: list[str] = []

    def choose(
        self,
        name: str,
        candidates: Sequence[Any],
        *,
        rank: float | None = 1,
        is_needed: bool = True,
        is_free: bool = False,
        also: Collection[Any] = (),
    ) -> Any:
        """An example tries low ranks first. `also` are valid too, and in a free option, any."""
        if name in self.taken:
            return self.taken[name]
        value = _frozen(self.given.get(name, candidates[0]))
        if value not in (*candidates, *also) and not is_free:
            if not reading.is_trial():
                raise TrtDslError(
                    f"For these weights, {name} must be one of {listing(candidates, 20)}, not "
                    f"{value!r}."
                )
            value = candidates[0]
        is_needed &= len(candidates) > 1
        if is_needed and name not in self.given:
            self.open[name] = candidates
        reading.settled(name, value, is_needed or value != candidates[0])
        if rank is not None:
            reading.offer(name, value, candidates, rank)
        self.taken[name] = value
        return value

    def fork(self, name: str, rank: float | None = 1) -> Any:
        return self.choose(name, FORKS[name], rank=rank)

    def roles(
        self, name: str, present: Sequence[str], usual: Sequence[str] = (), **more: Any
    ) -> tuple[str, ...]:
        """Some of the `present` kinds of convolution."""
        sizes = range(len(present) + 1)
        subsets = [subset for size in sizes for subset in itertools.combinations(present, size)]
        subsets.sort(key=lambda subset: subset != tuple(usual))
        if isinstance(given := self.given.get(name), str | tuple | list):
            named = (given,) if isinstance(given, str) else tuple(given)
            is_known = reading.is_trial() or all(role in present for role in named)
            ordered = tuple(role for role in present if role in named)
            self.given = {**self.given, name: ordered if is_known else named}
        return tuple(self.choose(name, subsets, **more))

    def wiring(self, wirings: Sequence[Wiring]) -> tuple[Wiring, str | None]:
        """With the order of each concat. A wrong one of either leaves no likeness to the example,
        so they are tried together."""
        left = list(wirings)
        for name in _KIND:
            kinds = list(dict.fromkeys(getattr(each, name) for each in left))
            kinds.sort(key=lambda kind: kind == "input")
            value = self.choose(name, kinds, rank=None, is_needed=name != "skip_from")
            left = [each for each in left if getattr(each, name) == value]
        reading.settled("down", left[0].down, True)  # it tells a known layout's fork from that
        described = {each.description: each for each in reversed(left)}
        texts = list(dict.fromkeys(each.description for each in left))
        self._likely = [text for text in texts[:6] if described[text].cost < left[0].cost + _DOUBT]
        chosen = described[self.choose("wiring", texts, rank=None, is_needed=len(self._likely) > 1)]
        reading.note_oddness(2 * (chosen.cost - wirings[0].cost))
        order = self.fork("skip_order", rank=None) if chosen.has_concat else None
        for index, other in _varied(wirings):
            patch = {name: getattr(other, name) for name in _KIND} | {"wiring": other.description}
            for joined in FORKS["skip_order"] if other.has_concat else [None]:
                rank = index / 2 + other.cost - wirings[0].cost + 2 * (order not in (joined, None))
                is_plainer = other.cost < chosen.cost
                rank = 0 if other is chosen else rank - 2 * (index == 0 and joined != order)
                change = patch | {"skip_order": joined}
                reading.offer_together(change, max(rank, 0), is_plainer)
                for extra in EXTRA_LEVELS[1:] if other.repeats else ():
                    reading.offer_together(change | {"extra_levels": extra}, max(rank, 0) + 1)
            if other.down == "pool" != chosen.down and index == 0:
                reading.offer_together(patch | {"pooling": "avg"}, 3)
            is_odd = any(
                side % 2 ** len(other.levels) for side in (reading.trial_shape() or ())[2:]
            )
            for fit in _FITS if is_odd and other.down != chosen.down and index == 0 else ():
                reading.offer_together(patch | {"odd_sizes": fit}, 3.5)
        return chosen, order

    def offer_with_other_orders(self, name: str, values: Sequence[Any]) -> None:
        for (index, text), value in itertools.product(enumerate(self._likely), values):
            reading.offer_together({"wiring": text, name: value}, 2 + index / 2)

    def check(self, wiring: Wiring) -> None:
        if reading.is_trial():
            return
        if unused := [name for name in self.given if name not in self.taken and not self.open]:
            raise TrtDslError(f"This UNet has no use for {listing(unused)}. Leave that out.")
        if self.open:
            lines = [
                f"  {name}: {listing(candidates, 3 if name == 'wiring' else len(candidates))}"
                for name, candidates in self.open.items()
            ]
            raise TrtDslError(
                "By their keys, these weights are no model that trtdsl knows. As a UNet, they most "
                f"likely have {len(wiring.levels) + 1} levels:\n"
                f"  {wiring.description}\n"
                "The rest of its forward leaves no trace in them. Give one input and the model's "
                "own output for it, as example=(x, y) or --example FILE.npz, and trtdsl finds "
                "that out. Or give these options, each with one of its values:\n"
                + "\n".join(lines)
                + "\nWith the model's class at hand, give the live module, or use "
                "trtdsl.from_torch."
            )


def _varied(wirings: Sequence[Wiring]) -> list[tuple[int, Wiring]]:
    """The likeliest few of each kind, each with its place among those."""
    counts, found = Counter[tuple[str, ...]](), []
    for wiring in wirings:
        found.append((counts[kind := (wiring.down, wiring.up, wiring.skip_from)], wiring))
        counts[kind] += 1
    found.sort(key=lambda each: each[0] / 4 + each[1].cost)
    return found[:_MOST_WIRINGS]


def _frozen(value: Any) -> Any:
    """Options that were stored as JSON come back with lists for tuples."""
    return tuple(map(_frozen, value)) if isinstance(value, tuple | list) else value
