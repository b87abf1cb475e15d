"""From a checkpoint or a module to the network that it stands for, or to a refusal."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.models import accounts, live, reading
from trtdsl.models.layout import WRITE_IT, Layout, places
from trtdsl.models.names import class_names
from trtdsl.network import Network
from trtdsl.weights import Weights, WeightsSource
from trtdsl.weights.entries import default_entry
from trtdsl.weights.load import read_source
from trtdsl.weights.store import checkpoint_of, fresh_copy, taken_out


def build(
    family: str,
    layouts: Sequence[Layout],
    source: WeightsSource,
    options: Mapping[str, Any],
    strict: bool,
) -> Network:
    whole, module = read_source(source)
    given = {name: value for name, value in options.items() if value is not None}
    found = {
        view.prefix: (layout, view if view is whole else taken_out(view))
        for layout, view in places(whole, layouts)
    }
    if not found:
        raise TrtDslError(
            f"These weights are no {family} that trtdsl knows: their keys start "
            f"{listing(list(whole), 3)}. It knows: {', '.join(each.name for each in layouts)}. "
            f"{WRITE_IT}"
        )
    if module is not None and live.has_forward(module):
        return _as_forward_has_it(module, list(found.values()), given, strict)

    chosen = default_entry(list(found), checkpoint_of(whole).label)
    layout, w = found[chosen]
    accounts.check_siblings(layout, whole, w, chosen, list(found), strict)
    if module is not None and (inner := live.runnable(module, checkpoint_of(w).path)) is not None:
        return _as_forward_has_it(inner, [(layout, w)], given, strict)
    net = _accounted_for(layout, w, given, strict)[0]
    accounts.check_unseen_code(w, strict)
    return net


def _as_forward_has_it(
    module: Any, found: list[tuple[Layout, Weights]], given: Mapping[str, Any], strict: bool
) -> Network:
    """The layout's network if that is all that the module computes, or else the module imported."""
    for layout, w in found:
        net, is_whole = _accounted_for(layout, w, given, strict)
        if not (problem := _departure(module, layout, w, net, given)):
            return net
    remedy = (
        "For all that it does, use trtdsl.from_torch or the DSL. For just those layers, pass "
        "strict=False."
    )
    if is_whole and not given and net.metadata["task"] in ("semantic", "features"):
        try:
            return live.imported(module, net)
        except TrtDslError as error:
            remedy += "" if str(error) == problem else f"\n{error}"
    accounts.object_to(
        f"This {type(module).__name__} has the layers of a {layout.name}, but {problem}",
        remedy,
        strict,
        "Just those layers are built.",
    )
    return net


def _departure(
    module: Any, layout: Layout, w: Weights, net: Network, given: Mapping[str, Any]
) -> str | None:
    """Options may describe what `forward` does, or change it on purpose, so either way counts."""
    trial = {name: value for name, (_, value) in layout.trial.items()}
    nets = [_made(layout, fresh_copy(w), {**given, **trial}) if trial else net]
    if given:
        with suppress(TrtDslError):
            nets.insert(0, _made(layout, fresh_copy(w), trial))
    return live.departure(module, nets, layout)


def _accounted_for(
    layout: Layout, w: Weights, given: Mapping[str, Any], strict: bool
) -> tuple[Network, bool]:
    """The network, and whether it has all the parts of the checkpoint."""
    with reading.recorded() as record:
        net = _made(layout, w, given)
    checkpoint_of(w).check(checkpoint_of(w).used)
    accounts.check_missing(layout, record, strict)
    is_whole = accounts.check_left_over(layout, w, strict)
    accounts.say_guesses(layout, record)
    if names := class_names(w.metadata.get("names")):
        net.metadata.setdefault("names", names)
    return net, is_whole


def _made(layout: Layout, w: Weights, given: Mapping[str, Any]) -> Network:
    taken = list(inspect.signature(layout.make).parameters)[1:]
    if unknown := [name for name in given if name not in taken]:
        raise TrtDslError(
            f"A {layout.name} has no option {listing(unknown)}. "
            f"It takes {listing(taken, 20) or 'none'}."
        )
    try:
        return layout.make(w, **given)
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        if isinstance(error, TrtDslError):
            raise
        raise TrtDslError(
            f"The checkpoint looks like a {layout.name}, but its parts or the options don't fit "
            f"that ({error!r}). {WRITE_IT}"
        ) from error
