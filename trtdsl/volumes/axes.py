"""Telling a file's channels from its other axes, and putting them in a model's order."""

from dataclasses import dataclass

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import show

_ORDER = "ctzyx"


@dataclass(frozen=True)
class Axes:
    """A letter of `_ORDER` for each of a file's axes. Only t may repeat."""

    letters: str

    @staticmethod
    def given(letters: str, shape: tuple[int, ...]) -> "Axes":
        own = letters.lower().replace("t", "")
        if len(letters) != len(shape) or not {*"yx"} <= {*own} <= {*_ORDER} or own[len({*own}) :]:
            raise TrtDslError(
                f"axes={letters} doesn't describe {show(shape)}. Give a letter for each axis: y "
                "and x, and as needed z, c for the channels and t for any other."
            )
        return Axes(letters.lower())

    @staticmethod
    def found(stated: str, shape: tuple[int, ...], channels: int, dimensions: int) -> "Axes":
        """For a model of so many channels and dimensions. `stated` has ? for an unnamed axis."""
        letters = list(stated)
        if "c" not in stated and len(shape) > (dimensions if channels == 1 else 2):
            places = [at for at, n in enumerate(shape) if letters[at] == "?" and n == channels]
            if len(places) > 1 and channels > 1:
                raise TrtDslError(
                    f"Several axes of {show(shape)} may be the {channels} channels. Say which, as "
                    f"in --frame axes={'tczyx'[-len(shape) :] if len(shape) > 3 else 'cyx'}."
                )
            for at in places[:1]:
                letters[at] = "c"
        unused = [letter for letter in "xyz" if letter not in stated]
        for at in reversed(range(len(shape))):
            if letters[at] == "?":
                letters[at] = unused.pop(0) if unused else "t"
        return Axes("".join(letters))

    def arranged(self, values: Array) -> Array:
        """A view with the channels first, even if there is just one, and x last."""
        ordered = values.transpose(self._order)
        return ordered if "c" in self.letters else ordered[None]

    def restored(self, result: Array) -> tuple[Array, str]:
        """The reverse, with the result's letters. One channel gets no axis, and more do."""
        letters = self.letters.replace("c", "")
        if len(result) > 1:
            added = f"{letters}c" if letters[0] == "x" else f"c{letters}"
            letters = self.letters if "c" in self.letters else added
        values = result if len(result) > 1 else result[0]
        return values.transpose(np.argsort(Axes(letters)._order)), letters

    @property
    def _order(self) -> list[int]:
        return sorted(range(len(self.letters)), key=lambda at: _ORDER.index(self.letters[at]))
