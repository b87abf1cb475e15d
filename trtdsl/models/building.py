"""From a checkpoint or a module to the network that it stands for, or to a refusal."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.models import accounts, live, reading
from trtdsl.models.example import Example
from trtdsl.models.layout import WRITE_IT, Layout, UnreadableError, places
from trtdsl.models.names import class_names
from trtdsl.models.settling import checked, settle
from trtdsl.network import Network
from trtdsl.weights import Weights, WeightsSource
from trtdsl.weights.entries import default_entry, is_average
from trtdsl.weights.load import read_source
from trtdsl.weights.store import checkpoint_of, fresh_copy, taken_out
from trtdsl.weights.wrappers import is_for_training


def build(
    family: str,
    layouts: Sequence[Layout],
    source: WeightsSource,
    options: Mapping[str, Any],
    strict: bool,
    by_structure: Callable[[Weights], Layout] | None = None,
) -> Network:
    """`by_structure` reads the weights that are in none of the layouts, or in a fork of one."""
    given = {name: value for name, value in options.items() if value is not None}
    example = Example.of(given.pop("example")) if "example" in given else None
    whole, module = read_source(source)
    found = {
        view.prefix: (layout, view if view is whole else taken_out(view))
        for layout, view in places(whole, layouts)
    }
    is_own = by_structure is not None and (not found or "down" in given)
    if not found and not is_own:
        raise _unknown(family, layouts, whole)
    if is_own and not given and module is not None and (own := live.only_model(module)) is not None:
        return checked(live.imported_unknown(own, example.x.shape if example else None), example)
    if module is not None and live.has_forward(module) and not is_own:
        return checked(_as_forward_has_it(module, list(found.values()), given, strict), example)

    models = list(found) or _averages_and_others(whole)
    chosen = default_entry(models, checkpoint_of(whole).label)
    w = found[chosen][1] if found else taken_out(whole / chosen) if chosen else whole
    inner = None if module is None else live.runnable(module, checkpoint_of(w).path)
    if by_structure and is_own:
        try:
            layout = by_structure(w)
        except UnreadableError as error:
            raise _unknown(family, layouts, whole, f"Read as a UNet, {error}. ") from None
    else:
        layout = found[chosen][0]
    accounts.check_siblings(layout, whole, w, chosen, models, strict)
    if inner is not None and not is_own:
        return checked(_as_forward_has_it(inner, [(layout, w)], given, strict), example)
    if example:
        layout, given = settle(layout, w, given, example, None if is_own else by_structure)
    net = _accounted_for(layout, w, given, strict and not example)[0]
    if inner is not None and (problem := live.departure(inner, [net], layout)):
        remedy = "Leave out the options, to have it imported."
        accounts.object_to(f"With these options, {problem}", remedy, strict, "They are followed.")
    if example:
        return checked(net, example, given)
    if inner is None:
        accounts.check_unseen_code(w, strict)
    return net


def _unknown(family: str, layouts: Sequence[Layout], w: Weights, progress: str = "") -> TrtDslError:
    return TrtDslError(
        f"These weights are no {family} that trtdsl knows: their keys start {listing(list(w), 3)}. "
        f"It knows: {', '.join(each.name for each in layouts)}. {progress}{WRITE_IT}"
    )


def _averages_and_others(w: Weights) -> list[str]:
    """A training wrapper may hold a model twice. Otherwise all of it is the model."""
    names = [name for name in w.children() if not is_for_training(name, {})]
    return names if any(map(is_average, names)) else [""]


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
    nets = [layout.made(fresh_copy(w), {**given, **trial}) if trial else net]
    if given:
        with suppress(TrtDslError):
            nets.insert(0, layout.made(fresh_copy(w), trial))
    return live.departure(module, nets, layout)


def _accounted_for(
    layout: Layout, w: Weights, given: Mapping[str, Any], strict: bool
) -> tuple[Network, bool]:
    """The network, and whether it has all the parts of the checkpoint."""
    with reading.recorded() as record:
        net = layout.made(w, given)
    checkpoint_of(w).check(checkpoint_of(w).used)
    accounts.check_missing(layout, record, strict)
    is_whole = accounts.check_left_over(layout, w, strict)
    accounts.say_guesses(layout, record)
    if names := class_names(w.metadata.get("names")):
        net.metadata.setdefault("names", names)
    return net, is_whole
