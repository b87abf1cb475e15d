"""A class for each task: from a frame to the model's input, and from its output to a result."""

from trtdsl.vision.recipe import Recipe
from trtdsl.vision.tasks.classify import Classify
from trtdsl.vision.tasks.dense import NewImage, Semantic
from trtdsl.vision.tasks.instances import Instances
from trtdsl.vision.tasks.objects import Objects
from trtdsl.vision.tasks.task import Task

_TASKS: dict[str, type[Task]] = {
    "semantic": Semantic,
    "image": NewImage,
    "classify": Classify,
    "detect": Objects,
    "pose": Objects,
    "obb": Objects,
    "segment": Instances,
}


def task_for(recipe: Recipe) -> Task:
    return _TASKS[recipe.task](recipe)
