"""What every format of data set is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trtdsl.errors import TrtDslError, listing


class Instance(NamedTuple):
    """A labelled object, in the image's pixels."""

    label: int
    box: Sequence[float]
    """Left, top, width and height."""
    outline: Any = None
    """A segmentation in one of COCO's forms: polygons, or run lengths."""
    is_crowd: bool = False


@dataclass(frozen=True)
class Sample:
    image: Path
    truth: Callable[..., Any] | None = None
    """Given the image's sides: its Instances, its mask, or its class."""
    channels: tuple[Path, ...] = ()
    """The files of a scientific case, of which `image` is the first."""


@dataclass
class Dataset:
    samples: list[Sample]
    names: Sequence[str] = ()
    """Its names for the model's classes, if it has one for each."""
    notes: list[str] = field(default_factory=list)
    has_outlines: bool = False
    is_yolo: bool = False

    @property
    def is_labelled(self) -> bool:
        return self.samples[0].truth is not None


@dataclass(frozen=True)
class Classes:
    """A model's classes. It may have no names for them."""

    count: int
    names: Sequence[str]

    def match(
        self, given: Sequence[str], source: Path, notes: list[str], used: set[int] | None = None
    ) -> dict[int, int]:
        """The model's class for each of a data set's that is `used`: by name, or else by order."""
        own = [name.casefold() for name in self.names] or list(map(str, range(self.count)))
        theirs = [name.casefold() for name in given]
        wanted = range(len(given)) if used is None else sorted(used)
        strangers = [given[n] for n in wanted if own.count(theirs[n]) != 1]
        if theirs != own and not strangers:
            return {n: own.index(theirs[n]) for n in wanted}
        if len(given) != self.count:
            raise TrtDslError(
                f"{source} has {len(given)} classes and the model {self.count}, and none of the "
                f"model's is called {listing(strangers)}. Check that the two belong together, or "
                "give the model's classes the data set's names with --names."
            )
        if self.names and theirs != own:
            pairs = [f"{a} = {b}" for a, b in zip(given, self.names, strict=True) if a != b]
            notes.append(
                f"The names in {source} aren't the model's, so classes are matched by their "
                f"order: {listing(pairs, 3)}."
            )
        return {n: n for n in wanted}

    def names_from(self, given: Sequence[str], labels: dict[int, int]) -> Sequence[str]:
        is_in_order = len(given) == self.count and all(a == b for a, b in labels.items())
        return given if is_in_order else ()
