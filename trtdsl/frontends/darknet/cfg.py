"""Darknet's .cfg file: sections of options, of which the first is [net] and the rest are layers."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from trtdsl.errors import TrtDslError
from trtdsl.files import read_text

_MAX_LAYERS = 2000
_MAX_NUMBER = 2**16
_FULL_NAMES = {"network": "net", "conv": "convolutional", "max": "maxpool"}


@dataclass(frozen=True)
class Section:
    kind: str
    path: Path
    line: int
    options: dict[str, list[str]] = field(default_factory=dict)
    """With each value that is given for a key."""

    def error(self, problem: str) -> TrtDslError:
        return TrtDslError(f"{self.path}, [{self.kind}] at line {self.line}: {problem}")

    def text(self, key: str, default: str = "") -> str:
        first, *others = dict.fromkeys(self.options.get(key, [default]))
        if others:  # Darknet takes the first, and OpenCV the last
            raise self.error(f"{key} is both {first!r} and {others[0]!r}. Delete one of them.")
        return first

    def floats(self, key: str, default: str = "") -> list[float]:
        text = self.text(key, default)
        try:
            values = [float(part) for part in text.removesuffix(",").split(",")]
        except ValueError:
            values = [math.nan]
        if not all(abs(value) <= _MAX_NUMBER for value in values):
            raise self.error(f"{key} is {text[:60]!r}. Give it numbers, up to {_MAX_NUMBER:,}.")
        return values

    def ints(self, key: str, default: str = "") -> list[int]:
        if not all(value.is_integer() for value in self.floats(key, default)):
            raise self.error(f"{key} is {self.text(key)[:60]!r}. Give it whole numbers.")
        return list(map(int, self.floats(key, default)))

    def number(self, key: str, default: float) -> float:
        value, *others = self.floats(key, str(default))
        if others:
            raise self.error(f"{key} is {self.text(key)[:60]!r}. Give it one number, like 1.05.")
        return value

    def count(self, key: str, default: int = 1, least: int = 1) -> int:
        if not (value := self.number(key, default)).is_integer() or value < least:
            given = repr(self.text(key)) if key in self.options else "missing"
            raise self.error(f"{key} is {given}. Give it a whole number, from {least}.")
        return int(value)

    def flag(self, key: str) -> bool:
        return self.number(key, 0) != 0


def read_cfg(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, written in enumerate(read_text(path).splitlines(), 1):
        line = re.sub(r"[#;].*|\s", "", written).lower()
        if header := re.fullmatch(r"\[(\w{1,40})\]", line):
            sections.append(Section(_FULL_NAMES.get(header[1], header[1]), path, number))
        elif sections and (option := re.fullmatch(r"([\w.]+)=(.*)", line)):
            sections[-1].options.setdefault(option[1], []).append(option[2])
        elif line:
            raise TrtDslError(
                f"{path}, line {number}: {written.strip()[:60]!r} is neither a [section] nor an "
                "option=value in one. Mend it, or put # before it."
            )
        if len(sections) > _MAX_LAYERS + 1:
            raise TrtDslError(f"{path} has over {_MAX_LAYERS:,} layers, too many to be a YOLO.")
    if not sections or sections[0].kind != "net":
        raise TrtDslError(f"{path} doesn't start with [net]. Give the .cfg that Darknet trained.")
    return sections
