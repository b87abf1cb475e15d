"""Contest: some models and the data that they are scored on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.validation.datasets.dataset import Dataset, Sample
from trtdsl.validation.metrics.metric import Metric


class Contest(ABC):
    runners: Mapping[str, Callable[[Any], Any]]
    """For each row: from what `load` gives to a result."""
    preprocessing: Mapping[str, str]
    data: Dataset
    names: list[str]
    unit: str
    """What the samples are called."""
    workers: int
    """How many of them are in hand at once."""

    @abstractmethod
    def load(self, sample: Sample) -> tuple[Any, Sequence[int]]:
        """The models' input, and the size that its labels must have."""

    @abstractmethod
    def metric(self) -> Metric: ...

    @abstractmethod
    def pictures(self, given: Any, labels: Any, results: Mapping[str, Any]) -> dict[str, Any]:
        """A Pillow image of the labels, if there are any, and of each result."""

    def setting(self) -> Iterable[str]:
        return ()

    def notes(self, incomplete: int) -> Iterable[str]:
        """`incomplete` is how many images had too many boxes for NMS."""
        return ()


def check_alike(kinds: Mapping[str, tuple[str, int]]) -> None:
    """Each row's task and number of classes."""
    task, classes = next(iter(kinds.values()))
    for name, kind in kinds.items():
        if kind != (task, classes):
            raise TrtDslError(
                f"{name} has the task {kind[0]!r} and {kind[1]} classes, but the model "
                f"{task!r} and {classes}. Validate it by itself."
            )


def no_metric(task: str) -> TrtDslError:
    return TrtDslError(f"There is no metric for the task {task!r}. Use trtdsl compare.")
