"""A score for each class."""

from collections.abc import Mapping
from typing import Any

from trtdsl.arrays import Array
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.vision.results import Classification
from trtdsl.vision.tasks.task import Task, View


class Classify(Task):
    resizing = "square"

    def after(self, outputs: Mapping[str, Tensor], view: View) -> dict[str, Tensor]:
        first, *_ = outputs.values()
        with scope("answer", precision="fp32"):
            return {"scores": first.softmax(1) if self.recipe.softmax else first}

    def result(self, arrays: Mapping[str, Array], image: Any) -> Classification:
        return Classification(image, arrays["scores"], self.recipe.names)
