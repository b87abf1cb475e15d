"""Settling a model's options from an example, and telling the user what was found."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from trtdsl.arrays import to_numpy
from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.evaluate import evaluate
from trtdsl.models import candidates
from trtdsl.models.example import Example
from trtdsl.models.layout import Layout, UnreadableError
from trtdsl.models.search import Finding, search
from trtdsl.models.trials import TOLERANCE, judge
from trtdsl.network import Network, graph_of, network_of
from trtdsl.weights import Weights
from trtdsl.weights.finite import is_layer_weight
from trtdsl.weights.store import checkpoint_of, fresh_copy

_CHECK_IT = "Check that y is the model's own output for x, in eval mode, in FP32 on the CPU."


def settle(
    layout: Layout,
    w: Weights,
    given: Mapping[str, Any],
    example: Example,
    by_structure: Callable[[Weights], Layout] | None,
) -> tuple[Layout, dict[str, Any]]:
    """A fork keeps its package's key names, so where no options match, its structure is read."""
    w = fresh_copy(w)
    checkpoint_of(w).check(key for key in w if is_layer_weight(key, w[key]))
    found = [(layout, search(layout, w, given, example))]
    if by_structure and not found[0][1].best.matches:
        with suppress(UnreadableError):
            found.append((own := by_structure(w), search(own, w, given, example)))
    layout, finding = min(found, key=lambda each: (not each[1].best.matches, each[1].best.score))
    if not finding.best.matches:
        raise _no_match(layout, finding)
    print(
        f"The example matches, with an error of {finding.best.error:.1g}. In its place, give: "
        f"{as_arguments(finding.options) or 'no options'}",
    )
    _say_doubts(finding, given)
    return layout, finding.options


def checked(net: Network, given: Any, options: Mapping[str, Any] | None = None) -> Network:
    """The network, if it gives the example's output. Its engines are checked on that input too."""
    if given is None:
        return net
    example, graph = given if isinstance(given, Example) else Example.of(given), graph_of(net)
    if len(graph.inputs) != 1:
        raise TrtDslError("An example is for a model with one input. Use trtdsl.compare.")
    inputs = dict.fromkeys(graph.inputs, example.x)
    results = {name: to_numpy(y) for name, y in evaluate(graph, inputs).items()}
    if not (error := judge(results, example, net.metadata)) <= TOLERANCE:
        raise TrtDslError(f"The model's output is off the example's by {error:.2g}. {_CHECK_IT}")
    found = {} if options is None else {"options": _plain(options)}
    return network_of(graph, net.metadata | found, inputs)


def as_arguments(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not callable(value)}


def _no_match(layout: Layout, finding: Finding) -> TrtDslError:
    best = finding.best
    if not best.is_built:
        return TrtDslError(f"No {layout.name} with these weights takes the example. {best.problem}")
    outcome = best.problem or f"Its error is {best.error:.2g}, where {TOLERANCE:g} would match."
    return TrtDslError(
        f"None of the {finding.count} sets of options that were tried makes this {layout.name} "
        f"give the example's output. The nearest is: {as_arguments(finding.options) or 'none'}. "
        f"{outcome} {_CHECK_IT} If its forward does more than options can say, such as scaling its "
        "input, give the live module or use trtdsl.from_torch."
    )


def _say_doubts(finding: Finding, given: Mapping[str, Any]) -> None:
    if finding.options.get("odd_sizes") == candidates.REFUSED and "odd_sizes" not in given:
        warn(
            "The example can't tell how the model pads, crops or resizes at odd sizes, as its own "
            "divide evenly, so such sizes are refused. If the model takes them, give an example "
            "of an odd size, such as 67×99."
        )
    if finding.doubts:
        rivals = "; ".join(dict.fromkeys(map(as_arguments, finding.doubts[:8])))
        warn(
            f"The example can't tell the options that were taken from these, which differ on other "
            f"inputs: {rivals}. Give the right one as an option, or an example of an odd size "
            "whose values reach further to both sides."
        )
