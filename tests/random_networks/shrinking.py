"""Making a failing network as small as it can be while it fails in the same way."""

import re
import time
import traceback
from dataclasses import replace

from tests.random_networks import checks
from tests.random_networks.case import reads
from tests.random_networks.drawing import fits, stays_in_range
from trtdsl.network import graph_of


def failure_of(case, check):
    """What goes wrong in the check of that name, or None."""
    try:
        getattr(checks, check)(case.network(), case.trial)
    except AssertionError as error:
        return str(error)
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()
    return None


def failure_if_valid(case, check):
    try:
        is_valid = fits(graph_of(case.network()), case.trial) and stays_in_range(case)
    except Exception:  # what is left may make no sense, as with an index that is out of range
        return None
    return failure_of(case, check) if is_valid else None


def kind_of(failure):
    """The failure without what depends on the network."""
    if failure.startswith("The "):
        return re.sub(r"\[.*?\]", "", failure.partition(":")[0])
    text = " ".join(line for line in failure.splitlines()[:2] if not line.startswith("  at "))
    return re.sub(r"\B'[^']*'|\[.*?\]|\{.*?\}|\(.*?\)|\d+", "", text)[:200]


def shrink(case, failure, attempt, seconds):
    """Yields ever smaller cases with their failures. `attempt(case)` gives a failure or None."""
    deadline, tried = time.monotonic() + seconds, {repr(case)}
    candidates = _smaller(case)
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        if repr(candidate := _pruned(candidate)) not in tried and candidate.steps:
            tried.add(repr(candidate))
            if (found := attempt(candidate)) and kind_of(found) == kind_of(failure):
                yield candidate, found
                candidates = _smaller(candidate)


def _smaller(case):
    steps, outputs, trial = case.steps, case.outputs, case.trial
    for output in outputs:
        yield replace(case, outputs=(output,))
    for n in range(len(outputs)):
        yield replace(case, outputs=outputs[:n] + outputs[n + 1 :])
    for step in reversed(steps):
        for other in dict.fromkeys(reads(step.code)):
            yield _bypassed(case, step, other)
    yield replace(case, steps=tuple(replace(step, scope="", precision=None) for step in steps))
    for n, step in enumerate(steps):
        plain = replace(step, scope="", precision=None)
        yield replace(case, steps=(*steps[:n], plain, *steps[n + 1 :]))
    yield replace(case, inputs=tuple((name, shape, "float32") for name, shape, _ in case.inputs))
    for change in ({"rewrites": False}, {"tf32": True}):
        yield replace(case, trial=replace(trial, **change))
    for n in range(len(trial.turns) if len(trial.turns) > 1 else 0):
        yield replace(case, trial=replace(trial, turns=trial.turns[:n] + trial.turns[n + 1 :]))
    for name, size in trial.turns[0].items():
        corners, turns = (
            tuple(sizes | {name: size} for sizes in each) for each in (trial.corners, trial.turns)
        )
        yield replace(case, trial=replace(trial, corners=corners, turns=turns))


def _bypassed(case, step, other):
    def renamed(code):
        return re.sub(rf"\b{step.name}\b" + r"\[\d+\]" * (step.name[0] == "r"), other, code)

    steps = tuple(replace(each, code=renamed(each.code)) for each in case.steps)
    return replace(case, steps=steps, outputs=tuple(dict.fromkeys(map(renamed, case.outputs))))


def _pruned(case):
    """Without the steps and inputs that no output needs."""
    needed, steps = {name.partition("[")[0] for name in case.outputs}, []
    for step in reversed(case.steps):
        if step.name in needed:
            steps.insert(0, step)
            needed.update(name.partition("[")[0] for name in reads(step.code))
    inputs = tuple(given for given in case.inputs if given[0] in needed)
    return replace(case, inputs=inputs, steps=tuple(steps))
