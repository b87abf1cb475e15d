"""Choosing some of a detector's classes."""

import numbers
from collections.abc import Iterable
from typing import Any

from trtdsl.errors import TrtDslError, nearest
from trtdsl.names import class_names
from trtdsl.vision.recipe import Recipe


def selected_labels(classes: Any, recipe: Recipe) -> frozenset[int]:
    """From a number, a name, text with commas, or a list. Digits that are no name are a number."""
    if recipe.head is None:
        raise TrtDslError(
            "classes chooses among a detector's objects. Leave it out for this model."
        )
    items = class_names(classes) if isinstance(classes, str) else classes
    labels: set[int] = set()
    for item in items if isinstance(items, Iterable) else [items]:
        is_number = isinstance(item, numbers.Integral) and not isinstance(item, bool)
        if isinstance(item, str) and item in recipe.names:
            labels.update(n for n, name in enumerate(recipe.names) if name == item)
        elif (is_number or str(item).isdecimal()) and 0 <= int(item) < recipe.classes:
            labels.add(int(item))
        else:
            names = f", or a name such as {nearest(str(item), recipe.names)}" * bool(recipe.names)
            raise TrtDslError(
                f"The model has no class {item!r}. Give 0 to {recipe.classes - 1}{names}."
            )
    if not labels:
        raise TrtDslError("classes is empty. Give a class, or leave it out for all of them.")
    return frozenset(labels)
