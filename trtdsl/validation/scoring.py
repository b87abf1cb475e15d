"""Running each model on each image, and keeping the score."""

import statistics
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, TrtDslWarning
from trtdsl.runtime.overlap import overlapped
from trtdsl.validation.datasets.dataset import Dataset, Sample
from trtdsl.validation.metrics import metric_for
from trtdsl.validation.metrics.average_precision import confident
from trtdsl.validation.worst import Case, keep_if_worse
from trtdsl.vision import Detections, Predictor, read_image
from trtdsl.vision.predictor import recipe_of


class Scoring:
    def __init__(
        self, runners: Mapping[str, Predictor], data: Dataset, names: Sequence[str]
    ) -> None:
        self._runners = runners
        self._recipe = recipe_of(next(iter(runners.values())))
        self.metrics = {name: metric_for(self._recipe.task, names, data) for name in runners}
        self._seconds: dict[str, list[float]] = {name: [] for name in runners}
        self._incomplete = 0
        self.broken: list[str] = []
        self.worst: list[Case] = []
        self.images = 0

    def run(self, samples: Sequence[Sample]) -> None:
        """Images are decoded on threads, but the models take turns, so that each is timed alone."""
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        bar = Progress(
            console=console, disable=not console.is_terminal, transient=True, redirect_stdout=False
        )
        with bar, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "More boxes passed", TrtDslWarning)
            images = overlapped(self._load, samples, 2)
            for loaded in bar.track(images, len(samples), description="Validating"):
                if isinstance(loaded, str):
                    self.broken.append(loaded)
                else:
                    self._add(*loaded)

    def milliseconds(self, name: str) -> float:
        """The first call builds the engine, so counts only if there is no other."""
        return 1000 * statistics.median(self._seconds[name][1:] or self._seconds[name])

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.broken:
            notes.append(f"Unreadable images are left out: {len(self.broken)}. {self.broken[0]}")
        if self._incomplete:
            notes.append(
                f"In {self._incomplete} of the images, only the best {self._recipe.candidates:,} "
                "boxes took part in NMS, so the weakest detections may be missing."
            )
        return notes

    def _load(self, sample: Sample) -> tuple[str, Array, Any] | str:
        try:
            rgb = read_image(sample.image, bits=self._recipe.bits)
        except TrtDslError as error:
            return str(error) if str(sample.image) in str(error) else f"{sample.image}: {error}"
        return str(sample.image), rgb, sample.truth and sample.truth(*rgb.shape[:2])

    def _add(self, path: str, rgb: Array, labels: Any) -> None:
        results = {}
        for name, runner in self._runners.items():
            frame, start = rgb[..., ::-1] if recipe_of(runner).bgr else rgb, time.perf_counter()
            results[name] = runner(frame)
            self._seconds[name].append(time.perf_counter() - start)
        metric, (first, *rest) = next(iter(self.metrics.values())), results.values()
        expected = metric.as_truth(first) if rest else labels
        for name, result in results.items():
            self.metrics[name].add(result, expected if labels is None else labels)
        self.images += 1
        self._incomplete += any(not getattr(x, "complete", True) for x in results.values())

        def draw() -> dict[str, Any]:
            shown = {
                k: confident(x) if isinstance(x, Detections) else x for k, x in results.items()
            }
            pictures = {} if labels is None else {"labels": metric.draw(rgb, labels)}
            return pictures | {name: result.draw() for name, result in shown.items()}

        distance = max(metric.distance(result, expected) for result in rest or [first])
        keep_if_worse(self.worst, path, distance, draw)
