"""What every task has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from trtdsl.arrays import Array
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.vision.original import Original
from trtdsl.vision.preparing import prepared
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.results import Result
from trtdsl.vision.runs import Run


@dataclass(frozen=True)
class View:
    """How the model saw a frame. Sizes are a height and a width."""

    frame: Shape
    fed: Shape
    """With the padding."""
    scale: float = 1
    """The size of the model's output over that of its input."""


@dataclass(frozen=True, eq=False)
class Task(ABC):
    recipe: Recipe
    resizing: ClassVar[str]

    def before(self, frames: Tensor, channels: int, fed: Shape) -> Tensor:
        return prepared(frames, self.recipe, channels, fed, self.resizing)

    @abstractmethod
    def after(self, outputs: Mapping[str, Tensor], view: View) -> dict[str, Tensor]: ...

    @abstractmethod
    def result(self, arrays: Mapping[str, Array], image: Any) -> Result:
        """`arrays` are what `after` gave for this one image, which is an Original."""

    def results(
        self, run: Run, answer: Mapping[str, Any], images: Sequence[Original]
    ) -> list[Result]:
        arrays = run.get(answer)
        return [
            self.result({name: array[index] for name, array in arrays.items()}, image)
            for index, image in enumerate(images)
        ]
