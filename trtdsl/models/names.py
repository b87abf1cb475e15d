"""Class names, in the forms that checkpoints keep them."""

from typing import Any

from trtdsl.errors import warn

_MAX_CLASSES = 100_000


def class_names(saved: Any) -> list[str]:
    """From a list, a dict by index, or a dict of indices. An index with no name is its own."""
    if not isinstance(saved, dict):
        return list(map(str, saved)) if isinstance(saved, list) else []
    for pairs in (saved.items(), zip(saved.values(), saved, strict=True)):
        by_index = {
            int(k): str(name) for k, name in pairs if str(k).isdecimal() and len(str(k)) < 9
        }
        if len(by_index) == len(saved) and (count := max(by_index, default=-1) + 1) <= _MAX_CLASSES:
            return [by_index.get(index, str(index)) for index in range(count)]
    warn("The checkpoint's class names have no indices, so are left out. Set metadata['names'].")
    return []
