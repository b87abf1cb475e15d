"""Class names, from the forms that people keep them in."""

import json
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.files import read_text

_MAX_YAML = 2 << 20


def class_names(given: Any) -> list[str]:
    """From a list, a dict by index, text with commas between the names, or a file's Path."""
    if isinstance(given, os.PathLike):
        return _from_file(Path(given))
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    return _listed(given, "names")


def _listed(given: Any, source: str) -> list[str]:
    if isinstance(given, Mapping):
        by_index = {str(key).strip(): name for key, name in given.items()}
        if missing := [n for n in range(len(given)) if str(n) not in by_index]:
            raise TrtDslError(
                f"{source} must number its {len(given)} classes from 0 to {len(given) - 1}, but "
                f"has no class {missing[0]}. It has {listing(list(by_index))}."
            )
        given = [by_index[str(n)] for n in range(len(given))]
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | set | frozenset)
    names = list(given) if is_list else [None]
    if not all(isinstance(name, str | numbers.Real) for name in names):
        raise TrtDslError(f"{source} must have a name for each class, as a list or by index.")
    return list(map(str, names))


def _from_file(path: Path) -> list[str]:
    text = read_text(path)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        data = _parsed(text, path)
        names = _listed(data.get("names", data) if isinstance(data, dict) else data, str(path))
    else:
        lines = (re.sub(r"^#.+|\s+#\s.*", "", line.strip()) for line in text.splitlines())
        names = list(filter(None, lines))
    if not names:
        raise TrtDslError(f"{path} has no class names. Write one on each line.")
    return names


def _parsed(text: str, path: Path) -> Any:
    import yaml

    if len(text) > _MAX_YAML:
        raise TrtDslError(f"{path} is over {_MAX_YAML >> 20} MiB, too large for class names.")
    try:  # BaseLoader leaves names like no, on and 007 as they are written
        is_json = path.suffix.lower() == ".json"
        return json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise TrtDslError(f"{path} can't be parsed. Mend it: {error}") from None
