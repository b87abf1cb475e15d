"""Holding a network to its checkpoint: nothing missing, nothing left over, nothing unsaid."""

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.models.layout import WRITE_IT, Layout
from trtdsl.models.reading import Record
from trtdsl.weights import Weights
from trtdsl.weights.entries import is_average
from trtdsl.weights.modules import DOES_NOTHING, join
from trtdsl.weights.store import checkpoint_of, unseen_modules
from trtdsl.weights.wrappers import HOOKS, SIBLINGS, WRAPPERS, is_for_training, noted

_NOT_STRICT = "pass strict=False, or --no-strict on the command line."


def object_to(
    problem: str, remedy: str, strict: bool, otherwise: str = "They are left out."
) -> None:
    if strict:
        raise TrtDslError(f"{problem} {remedy}")
    warn(f"{problem} {otherwise}")


def check_missing(layout: Layout, record: Record, strict: bool) -> None:
    if missing := record.missing():
        object_to(
            f"The checkpoint looks like a {layout.name}, but lacks {listing(missing)}.",
            f"Save the whole state dict again. If the model really has none, {_NOT_STRICT}",
            strict,
            "It is built without them.",
        )


def check_left_over(layout: Layout, w: Weights, strict: bool) -> bool:
    """A tensor or module that is left over means a fork, which would be built wrongly."""
    checkpoint, keys = checkpoint_of(w), w.unused()
    kinds = {path: info.kind for path, info in unseen_modules(w).items()}
    extra = {join(w.prefix, key): key for key in keys}
    extra |= {path: f"{path} ({kind})" for path, kind in kinds.items() if kind not in DOES_NOTHING}
    names = [name for path, name in extra.items() if not is_for_training(path, checkpoint.modules)]
    if names:
        object_to(
            f"The checkpoint looks like a {layout.name}, but that has no {listing(names)}.",
            f"If inference doesn't use them, {_NOT_STRICT} {WRITE_IT}",
            strict,
        )
    checkpoint.ignored.update(extra)
    return not names


def check_siblings(
    layout: Layout, whole: Weights, w: Weights, chosen: str, models: list[str], strict: bool
) -> None:
    """What lies beside the model `w` may be applied before or after it."""
    checkpoint = checkpoint_of(whole)
    keys = [] if w is whole else [join(whole.prefix, key) for key in whole]
    keys = [key for key in keys if not is_for_training(key, checkpoint.modules)]
    beside = [key for key in [*keys, *noted(w.metadata, SIBLINGS)] if not _is_in(key, chosen)]
    if is_average(chosen):  # and default_entry has told of the other models
        beside = [key for key in beside if not any(_is_in(key, model) for model in models)]
    if averages := [key for key in beside if is_average(key.partition(" ")[0])]:
        warn(f"Left out {listing(averages, 3)}, as those EMA weights aren't a model of their own.")
    if others := [key for key in beside if key not in averages]:
        object_to(
            f"The checkpoint has a {layout.name}, and beside it {listing(others)}.",
            "If inference uses them, give the live module. If not, " + _NOT_STRICT,
            strict,
        )


def check_unseen_code(w: Weights, strict: bool) -> None:
    """A file names its hooks and its wrappers' classes, but not what they do."""
    if hooks := noted(w.metadata, HOOKS):
        object_to(
            f"The saved model has {listing(hooks)}, which trtdsl can't see into.",
            f"Give the live module. If that changes no result, {_NOT_STRICT}",
            strict,
        )
    checkpoint = checkpoint_of(w)
    if not checkpoint.modules and any(map(str.isdecimal, checkpoint.path)):
        warn(
            f"Took the model out of a Sequential, at {'.'.join(checkpoint.path)!r}. A state dict "
            "doesn't show steps with no weights, so any round it are left out. Give the module."
        )
    if wrappers := noted(w.metadata, WRAPPERS):
        warn(
            f"Took the model out of {listing(wrappers)}, whose forward is assumed only to call it. "
            "To have that checked, give the live module."
        )


def say_guesses(layout: Layout, record: Record) -> None:
    if record.guesses:
        warn(
            f"The state dict of a {layout.name} doesn't record all its settings. Assumed: "
            f"{', '.join(record.guesses.values())}. Give these options (--set on the command "
            "line) to change or confirm them, or give the whole module."
        )


def _is_in(key: str, prefix: str) -> bool:
    return bool(prefix) and key.startswith((f"{prefix}.", f"{prefix} "))
