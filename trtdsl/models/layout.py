"""Layouts, and finding one in a checkpoint, under whatever prefix."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.network import Network
from trtdsl.weights import Weights
from trtdsl.weights.store import checkpoint_of
from trtdsl.weights.wrappers import is_for_training

WRITE_IT = "For another architecture, write it in the DSL or use trtdsl.from_torch."

_MAX_PREFIX = 6


class UnreadableError(TrtDslError):
    """The weights' structure is not a UNet's. Its message is how far the reading got."""


@dataclass(frozen=True)
class Layout:
    """One training package's way of naming and wiring a model."""

    name: str
    fits: Callable[[Weights], bool]
    """Whether the checkpoint has this layout's telltale keys."""
    make: Callable[..., Network]
    """`(weights, **options)`. Its keyword arguments are the options that it takes."""
    returns_more: bool = False
    """Whether the package's `forward` may follow its results with others that training needs."""
    trial: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    """Options for the check against `forward`, each with an attribute's path and its value."""
    options: Sequence[str] = ()
    """The options of a layout that offers all their candidates itself, and takes `**options`."""

    @property
    def takes(self) -> Sequence[str]:
        return self.options or list(inspect.signature(self.make).parameters)[1:]

    def made(self, w: Weights, given: Mapping[str, Any]) -> Network:
        if unknown := [name for name in given if name not in self.takes]:
            raise TrtDslError(
                f"A {self.name} has no option {listing(unknown)}. "
                f"It takes {listing(self.takes, 40) or 'none'}."
            )
        try:
            return self.make(w, **given)
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
            if isinstance(error, TrtDslError):
                raise
            raise TrtDslError(
                f"The checkpoint looks like a {self.name}, but its parts or the options don't fit "
                f"that ({error!r}). {WRITE_IT}"
            ) from error


def places(
    w: Weights, layouts: Sequence[Layout], depth: int = 0
) -> Iterator[tuple[Layout, Weights]]:
    """The outermost views that fit a layout."""
    if layout := next((layout for layout in layouts if layout.fits(w)), None):
        yield layout, w
    elif depth < _MAX_PREFIX:
        for name in w.children():
            if not is_for_training((w / name).prefix, checkpoint_of(w).modules):
                yield from places(w / name, layouts, depth + 1)
