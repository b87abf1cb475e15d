"""Finding the options with which a layout gives an example's output.

It climbs: one change at a time, the usual values first, keeping that which brings the output
nearest. Where none does, it starts afresh from each side of the forks, and then for a while forces
one change and climbs again.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtdsl.models import candidates
from trtdsl.models.example import Example, error
from trtdsl.models.layout import Layout
from trtdsl.models.reading import Move
from trtdsl.models.trials import Trial, Trials
from trtdsl.weights import Weights

MAX_SECONDS = 600

_ROUNDING = 1e-5
_CLEAR, _HURT = 0.88, 1.08
"""Shares of the score. A change that gets below the first is taken without trying the others."""
_UNLIKE = 0.5
_USUAL = 3.5
"""The highest rank of the changes that are tried in every round."""
_FORCED, _UNUSUAL = 0.04, 0.006
"""What each step of rank counts against a change, as a share of the score."""
_PATIENCE, _PATIENCE_SECONDS = 2000, 25
"""How long it goes on forcing changes while they bring it no nearer."""
_SLOW_SECONDS = 2


@dataclass
class Finding:
    best: Trial
    options: dict[str, Any]
    """All that is needed to build it again."""
    count: int
    doubts: list[dict[str, Any]] = field(default_factory=list)
    """Changes that match the example as well, but not for every input."""


def search(layout: Layout, w: Weights, given: Mapping[str, Any], example: Example) -> Finding:
    climb = _Climb(Trials(layout, w, example), given)
    climb.search()
    doubts = climb.doubts() if climb.best.matches else []
    return Finding(climb.best, climb.settings(climb.best), len(climb.tried), doubts)


class _Climb:
    def __init__(self, trials: Trials, given: Mapping[str, Any]) -> None:
        self.trials, self.given = trials, given
        self.is_package = not trials.layout.options
        """A package's layout has defaults of its own, and leaves the candidates to a table."""
        self.tried: dict[str, Trial] = {}
        self.start = time.monotonic()
        hint = {} if self.is_package else {"final_activation": trials.example.likely_final}
        self.best = self.attempt(hint | dict(given))
        self.trials.keep_latest()

    def settings(self, trial: Trial) -> dict[str, Any]:
        record = trial.record
        own = trial.options if self.is_package else {}
        return record.settings | own | dict(self.given)

    def attempt(self, options: Mapping[str, Any]) -> Trial:
        if (key := _key(options)) not in self.tried:
            trial = self.tried[key] = self.trials.run(options)
            if trial.is_built and not self.is_package:
                trial.options = {k: v for k, v in options.items() if k in trial.record.asked}
            if len(self.tried) == 3 and (seconds := self.seconds() / 3) > _SLOW_SECONDS:
                print(f"Each trial takes {seconds:.0f} s. A smaller example would be quicker.")
        return self.tried[key]

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def moves(self, trial: Trial) -> Iterator[tuple[Move, dict[str, Any]]]:
        layout, record = self.trials.layout, trial.record
        usual = [Move(*each) for each in candidates.OF_PACKAGES] if self.is_package else []
        current = record.asked | trial.options
        for move in [*record.moves, *usual]:
            is_allowed = all(self.given.get(name, x) == x for name, x in move.patch.items())
            is_new = any(current.get(name) != x for name, x in move.patch.items())
            if is_allowed and is_new and move.patch.keys() <= set(layout.takes):
                yield move, {k: v for k, v in (trial.options | move.patch).items() if v is not None}

    def search(self) -> None:
        """From a dead end, one change is forced and the climb goes on, for a while.

        A poor best may owe its options to chance, so every other climb then starts afresh.
        """
        self.climb(first := self.best, math.inf)
        for corner in self.corners(first):
            if self.best.score > _UNLIKE:
                self.restart(corner, candidates.FORKS)
        forced: set[tuple[bool, str]] = set()
        start, count, score = self.seconds(), len(self.tried), self.best.score
        while not self.best.matches and self.seconds() < start + _PATIENCE_SECONDS:
            origin = first if len(forced) % 2 and self.best.score > _UNLIKE else self.best
            kicks = [
                (self.attempt(options), move)
                for move, options in self.moves(origin)
                if _key(options) in self.tried and (origin is first, _key(move.patch)) not in forced
            ]
            kicks = [each for each in kicks if abs(each[0].score - origin.score) > 1e-3]
            if not kicks or len(self.tried) > count + _PATIENCE:
                return
            trial, move = min(kicks, key=lambda each: _merit(each[0]) + _FORCED * each[1].rank)
            forced.add((origin is first, _key(move.patch)))
            current = origin.record.asked
            self.restart(trial, {k for k, v in move.patch.items() if current.get(k) != v})
            if self.best.score < 0.8 * score:
                start, count, score = self.seconds(), len(self.tried), self.best.score
                forced.clear()

    def corners(self, first: Trial) -> list[Trial]:
        """The first trial with each combination of the forks that are open, the nearest first."""
        names = [
            name for name in candidates.FORKS if name in first.record.asked.keys() - self.given
        ]
        if not names or self.best.score <= _UNLIKE:
            return []
        sides = itertools.product(*(candidates.FORKS[name] for name in names))
        every = (first.options | dict(zip(names, values, strict=True)) for values in sides)
        return sorted(map(self.attempt, every), key=_merit)

    def restart(self, trial: Trial, held: Collection[str]) -> None:
        before, self.best = self.best, min(self.best, trial, key=_merit)
        self.climb(trial, _USUAL, held)
        if self.best is not before:
            self.climb(self.best, math.inf)

    def climb(self, base: Trial, rank: float, held: Collection[str] = ()) -> None:
        """Changes that helped are tried first in the next round, and those that hurt last."""
        turns, helped, hurt = Counter[str](), set[str](), set[str]()

        def is_usual(move: Move) -> bool:
            key = _key(move.patch)
            return key in helped or (move.rank <= _USUAL and key not in hurt)

        def priority(move: Move) -> tuple[bool, bool, float]:
            key = _key(move.patch)
            return key not in helped, not is_usual(move), (1 + move.rank) * (1 + turns[key])

        while True:
            nearer = base
            for move, options in sorted(self.moves(base), key=lambda each: priority(each[0])):
                is_done = self.best.error <= _ROUNDING or self.seconds() > MAX_SECONDS
                if is_done or move.rank > rank or not (nearer is base or is_usual(move)):
                    continue
                if all(options.get(name) == base.options.get(name) for name in held):
                    turns[key := _key(move.patch)] += 1
                    helped -= {key}
                    if _merit(trial := self.attempt(options)) < _merit(base):
                        nearer = min(nearer, trial, key=_merit)
                        helped.add(key)
                    elif trial.score > _HURT * base.score:
                        hurt.add(key)
                    if trial.score < _CLEAR * base.score and nearer is trial:
                        self.trials.keep_latest()
                        break
            if nearer is base:
                return
            base, self.best = nearer, min(self.best, nearer, key=_merit)

    def is_as_good(self, trial: Trial) -> bool:
        return trial.matches and trial.error <= max(_ROUNDING, 2 * self.best.error)

    def doubts(self) -> list[dict[str, Any]]:
        """First it takes the most usual of the options that match equally well."""
        for _ in range(len(self.best.options) + 1):
            plainer = [new for move, new in self.moves(self.best) if move.is_plainer]
            if self.is_package:
                own = self.best.options
                extra = [name for name in own if name not in self.given]
                plainer += [{k: v for k, v in own.items() if k != name} for name in extra]
            if (trial := next(filter(self.is_as_good, map(self.attempt, plainer)), None)) is None:
                break
            self.best = trial
        if not self.is_package and "odd_sizes" not in self.given:
            careful = self.attempt(self.best.options | {"odd_sizes": candidates.REFUSED})
            if self.is_as_good(careful):
                self.best, self.given = careful, {**self.given, "odd_sizes": candidates.REFUSED}
        self.trials.run(self.best.options)
        self.trials.keep_latest()
        rivals = []
        for move, options in self.moves(self.best):
            is_distant = len(move.patch) > 2 and move.rank > 3
            if not is_distant and self.seconds() < MAX_SECONDS:
                rivals += [(move.patch, options)] * self.is_as_good(self.attempt(options))
        return self.distinct(rivals)

    def distinct(self, rivals: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[dict[str, Any]]:
        """Some options are two names for one thing. Larger values at odd sizes show which."""
        x, current = self.trials.example.x[:1], self.best.record.asked | self.best.options
        found = []
        for grown, spread in (((0,), 30), ((3, 6, 1), 3)):
            shape = (*x.shape[:2], *(n + grown[i % len(grown)] for i, n in enumerate(x.shape[2:])))
            noise = np.random.default_rng(0).standard_normal(shape, np.float32)
            probe = x.mean() + spread * x.std() * noise
            ours = self.trials.probe(self.best.options, probe) if rivals else None
            for patch, options in list(rivals):
                theirs = self.trials.probe(options, probe)
                if (ours is None) != (theirs is None) or error(ours or [], theirs or []) > 1e-4:
                    found.append({k: v for k, v in patch.items() if current.get(k) != v})
                    rivals.remove((patch, options))
        return found


def _key(options: Mapping[str, Any]) -> str:
    return repr(sorted(options.items()))


def _merit(trial: Trial) -> float:
    """An unusual option must earn its place, or chance would fill a poor match with them."""
    return math.log(trial.score + 1e-7) + _UNUSUAL * trial.record.oddness
