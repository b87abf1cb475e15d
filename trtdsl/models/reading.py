"""What a layout finds in a state dict: the keys that it lacks, and what has to be guessed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trtdsl.weights import Weights
from trtdsl.weights.modules import join
from trtdsl.weights.store import checkpoint_of

T = TypeVar("T")

_KEYS = ("weight", "bias", "running_mean", "running_var")
_PARTS = ("encoder", "decoder", "body", "fpn", "head")
"""Each of these has one kind of norm throughout."""


@dataclass(frozen=True)
class Move:
    """A change of options that an example may be tried with. Low ranks are tried first."""

    rank: float
    patch: dict[str, Any]
    is_plainer: bool = False


@dataclass
class Record:
    shape: tuple[int, ...] | None = None
    """The input's, if this network is only a trial."""
    peers: dict[tuple[str, ...], list[Weights]] = field(default_factory=dict)
    """Layers that one constructor made alike, so that have the same keys."""
    expected: list[tuple[Weights, str]] = field(default_factory=list)
    guesses: dict[str, str] = field(default_factory=dict)
    """By the option that would settle each."""
    asked: dict[str, Any] = field(default_factory=dict)
    """The options that had a part in the network, with their values."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of them that must be given for nothing to be left open."""
    moves: list[Move] = field(default_factory=list)
    oddness: float = 0
    """The sum of the ranks of the values that aren't the most usual."""

    def missing(self) -> list[str]:
        expected = list(self.expected)
        for layers in self.peers.values():
            keys = [key for key in _KEYS if any(key in w for w in layers)]
            expected += [(w, key) for w in layers for key in keys]
        return list(dict.fromkeys(join(w.prefix, key) for w, key in expected if key not in w))


_record: ContextVar[Record] = ContextVar("record")


@contextmanager
def recorded(shape: tuple[int, ...] | None = None) -> Iterator[Record]:
    token = _record.set(Record(shape))
    try:
        yield _record.get()
    finally:
        _record.reset(token)


def expect(w: Weights, *keys: str) -> None:
    """Keys that the layer would run without, but that its package always gives it."""
    _record_for(w).expected += [(w, key) for key in keys]


def note_layer(w: Weights, kind: str) -> None:
    """Its peers are the layers with the same path but for numbers and MONAI's nesting."""
    role = re.sub(r"\b(\d+|submodule)\b\.?|\d+", "", w.prefix).strip(".")
    _record_for(w).peers.setdefault((kind, role), []).append(w)


def note_norm(w: Weights, may_be_folded: bool) -> None:
    """Folding a BatchNorm away leaves a bias. Those that follow one are peers among themselves."""
    part = [name for name in w.prefix.split(".") if name in _PARTS]
    _record_for(w).peers.setdefault(("norm", str(may_be_folded), *part), []).append(w)


def numbered(w: Weights) -> list[str]:
    """The names of a run of blocks, which has no gaps."""
    names = w.children()
    if lost := [str(index) for index in range(len(names)) if str(index) not in names]:
        expect(w, lost[0])
    return names


def assumed(
    w: Weights,
    option: str,
    given: T | None,
    default: T,
    meaning: str = "",
    others: Sequence[T] = (),
) -> T:
    """The user's option, or else the default, which for a state dict is a guess.

    An example tries the `others`, beside the usual values of the option.
    """
    value = default if given is None else given
    if not checkpoint_of(w).modules:
        settled(option, value, True)
        offer(option, value, [default, *others], 1)
    if given is not None:
        return given
    guess(w, option, f"{option}={default!r}" + f" ({meaning})" * bool(meaning))
    return default


def guess(w: Weights, option: str, description: str) -> None:
    _record_for(w).guesses[option] = description


def trial_shape() -> tuple[int, ...] | None:
    return _record.get(Record()).shape


def is_trial() -> bool:
    return trial_shape() is not None


def settled(option: str, value: Any, is_needed: bool) -> None:
    record = _record.get(Record())
    record.asked[option] = value
    if is_needed:
        record.settings[option] = value


def offer(option: str, value: Any, candidates: Sequence[Any], rank: float) -> None:
    at = candidates.index(value) if value in candidates else -1
    note_oddness((1 + rank + at / 2) * (at > 0))
    for index, candidate in enumerate(candidates):
        offer_together({option: candidate}, rank + index / 2, index < at)


def note_oddness(rank: float) -> None:
    _record.get(Record()).oddness += rank


def offer_together(patch: dict[str, Any], rank: float, is_plainer: bool = False) -> None:
    _record.get(Record()).moves.append(Move(rank, patch, is_plainer))


def _record_for(w: Weights) -> Record:
    """Saved modules tell their own settings, so nothing is kept for them."""
    return Record() if checkpoint_of(w).modules else _record.get(Record())
