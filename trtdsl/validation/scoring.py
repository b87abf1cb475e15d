"""Running each model on each sample, and keeping the score."""

import itertools
import statistics
import time
import warnings
from typing import Any, NamedTuple

from trtdsl.errors import TrtDslError, TrtDslWarning
from trtdsl.runtime.overlap import overlapped
from trtdsl.validation.contest import Contest
from trtdsl.validation.datasets.dataset import Sample
from trtdsl.validation.worst import Case, keep_if_worse

_TIMED = 100
"""On so many samples each model runs alone. After that, engines overlap."""


class _Loaded(NamedTuple):
    path: str
    given: Any
    labels: Any
    results: dict[str, Any] | None


class Scoring:
    def __init__(self, contest: Contest) -> None:
        self._contest = contest
        self.metrics = {name: contest.metric() for name in contest.runners}
        self._seconds: dict[str, list[float]] = {name: [] for name in contest.runners}
        self.broken: list[str] = []
        self.worst: list[Case] = []
        self.count = self.incomplete = 0

    def run(self, overlap: bool) -> None:
        from rich.console import Console
        from rich.progress import Progress

        samples, console = self._contest.data.samples, Console(stderr=True)
        bar = Progress(
            console=console, disable=not console.is_terminal, transient=True, redirect_stdout=False
        )
        alone = _TIMED if overlap else len(samples)
        outcomes = itertools.chain(
            overlapped(self._load, samples[:alone], min(self._contest.workers, 2)),
            overlapped(lambda x: self._load(x, True), samples[alone:], self._contest.workers),
        )
        with bar, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "More boxes passed", TrtDslWarning)
            for loaded in bar.track(outcomes, len(samples), description="Validating"):
                if isinstance(loaded, str):
                    self.broken.append(loaded)
                else:
                    results = loaded.results if self.count else None
                    self._add(*loaded[:3], results or self._timed(loaded.given))

    def milliseconds(self, name: str) -> float:
        """The first call builds the engine, so counts only if there is no other."""
        return 1000 * statistics.median(self._seconds[name][1:] or self._seconds[name])

    def _load(self, sample: Sample, run: bool = False) -> _Loaded | str:
        try:
            given, size = self._contest.load(sample)
        except TrtDslError as error:
            return str(error) if str(sample.image) in str(error) else f"{sample.image}: {error}"
        labels, runners = sample.truth and sample.truth(*size), self._contest.runners
        results = {name: runner(given) for name, runner in runners.items()} if run else None
        return _Loaded(str(sample.image), given, labels, results)

    def _timed(self, given: Any) -> dict[str, Any]:
        results = {}
        for name, runner in self._contest.runners.items():
            start = time.perf_counter()
            results[name] = runner(given)
            self._seconds[name].append(time.perf_counter() - start)
        return results

    def _add(self, path: str, given: Any, labels: Any, results: dict[str, Any]) -> None:
        metric, (first, *rest) = next(iter(self.metrics.values())), results.values()
        expected = metric.as_truth(first) if rest else labels
        for name, result in results.items():
            self.metrics[name].add(result, expected if labels is None else labels)
        self.count += 1
        self.incomplete += any(not getattr(x, "complete", True) for x in results.values())
        distance = max(metric.distance(result, expected) for result in rest or [first])
        keep_if_worse(
            self.worst, path, distance, lambda: self._contest.pictures(given, labels, results)
        )
