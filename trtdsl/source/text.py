"""Python text. Whatever comes from a model is either a literal or a cleaned identifier."""

import builtins
import json
import keyword
import math
import re
from collections import Counter
from collections.abc import Container
from typing import Any

WIDTH = 88
_RESERVED = {
    *dir(builtins),
    "layers",
    "ops",
    "sizes",
    "scope",
    "net",
    "w",
    "index",
    "weights",
    "load_weights",
}


def literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def identifier(name: str, taken: Container[str] = (), counts: Counter[str] | None = None) -> str:
    """`name` in snake case, unlike any keyword, builtin or name in `taken`.

    With `counts`, the search for a free number goes on from where the last one ended.
    """
    words = re.sub(
        r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})",
        "_",
        name.replace("ReLU", "Relu").replace("NeXt", "Next"),
    )
    stem = re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")[:30] or "block"
    stem = f"block_{stem}" if stem[0].isdigit() else stem
    stem += "_" * (keyword.iskeyword(stem) or stem in _RESERVED or stem == "l")
    counts, name = Counter() if counts is None else counts, stem
    while name in taken:
        counts[stem] += name != stem
        name = f"{stem.rstrip('_')}_{counts[stem] + 2}"
    return name


def wrapped(line: str) -> list[str]:
    """A long line broken inside its last brackets, as a formatter would."""
    if len(line) <= WIDTH:
        return [line]
    indent, opened = line[: len(line) - len(line.lstrip())], []
    commas: list[int] = []
    best: tuple[int, int, list[int]] | None = None
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|[()\[\],]', line):
        if token[0] in "([":
            opened.append(token.start())
            commas = commas if len(opened) > 1 else []
        elif token[0] in ")]":
            start = opened.pop()
            if not opened and (best is None or token.start() - start > best[1] - best[0]):
                best = start, token.start(), commas
        elif token[0] == "," and len(opened) == 1:
            commas.append(token.start())
    if best is None:
        return [line]
    start, end, commas = best
    inner = [f"{indent}    {line[start + 1 : end]}"]
    if len(inner[0]) > WIDTH and commas:
        edges = zip([start, *commas], [*commas, end], strict=True)
        inner = [f"{indent}    {item}," for a, b in edges if (item := line[a + 1 : b].strip())]
    return [
        line[: start + 1],
        *(part for item in inner for part in wrapped(item)),
        indent + line[end:],
    ]
