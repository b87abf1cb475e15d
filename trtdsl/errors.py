"""The errors and warnings that trtdsl raises on purpose."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Sequence


class TrtDslError(Exception):
    """The base of every error raised on purpose. Its message names the cause and the remedy."""


class TrtDslWarning(UserWarning):
    """Something that did not stop the work, but that may change its result."""


class LayerError(TrtDslError):
    """A layer's inputs or arguments don't fit. Whoever applies the layer adds the user's line."""


class FaultError(TrtDslError):
    """TensorRT can't build or run a valid network, or gets it wrong."""


class RefusedShapeError(TrtDslError):
    """TensorRT turns down input shapes that are in the engine's range."""


class NoGpuError(TrtDslError):
    """There is no GPU to run an engine on."""


def warn(message: str) -> None:
    warnings.warn(message, TrtDslWarning, stacklevel=3)


def listing(names: Sequence[str], most: int = 6) -> str:
    """The first few of `names`, quoted, and a count of the rest."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def nearest(name: str, candidates: Iterable[str]) -> str:
    """The candidates that look most like `name`, as text."""
    return listing(difflib.get_close_matches(name, list(candidates), n=3, cutoff=0)) or "none"


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LayerError(f"{what} must be one of {listing(list(choices), 20)}, not {value!r}.")
