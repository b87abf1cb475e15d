"""The few images where results differ most, as small pictures."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

_MOST, _SIDE = 8, 480


@dataclass(frozen=True)
class Case:
    image: str
    distance: float
    """From 0, for the same result, to 1."""
    pictures: dict[str, bytes] = field(repr=False)
    """A JPEG of each row's result, and of the labels."""


def keep_if_worse(
    cases: list[Case], image: str, distance: float, draw: Callable[[], Mapping[str, Any]]
) -> None:
    if distance > (cases[-1].distance if len(cases) == _MOST else 1e-9):
        cases.append(Case(image, distance, {name: _jpeg(x) for name, x in draw().items()}))
        cases.sort(key=lambda case: -case.distance)
        del cases[_MOST:]


def _jpeg(picture: Any) -> bytes:
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
