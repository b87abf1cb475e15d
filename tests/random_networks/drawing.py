"""From a seed to a random network that runs at all of its trial's sizes."""

import math
import random
import re
from dataclasses import dataclass, replace

from tests.random_networks.case import IMPORTS, Case, Step, Trial, reads, shape_at
from tests.random_networks.choices import Choices
from tests.random_networks.templates import LAYERS, OTHERS
from trtdsl import Network, Tensor, TrtDslError
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.network import graph_of
from trtdsl.ops.pooling import MaxPool
from trtdsl.passes.speed import SPEEDUPS

TEMPLATES = LAYERS + OTHERS
_SIDES = {
    1: (3, 8, 11, 33, 64),
    2: (3, 5, 7, 8, 12, 16, 23, 24, 32, 48, 64),
    3: (3, 4, 5, 8, 9, 16),
}
_MOST_ELEMENTS = 2**20
_LARGEST_VALUE = 1000
"""Far within FP16's range, so that no engine has a reason to overflow."""


@dataclass(frozen=True)
class Value:
    code: str
    tensor: Tensor

    def __getattr__(self, name):
        return getattr(self.tensor, name)

    def __str__(self):
        return self.code

    @property
    def c(self):
        return self.shape[1]


def draw(seed, most_steps=10):
    """A template and up to `most_steps` more. Any `len(TEMPLATES)` seeds in a row have them all."""
    generator = random.Random(seed)
    for _ in range(500):
        draft = _Draft(seed, generator)
        draft.grow(generator.randint(0, most_steps // 2))
        if draft.add(*TEMPLATES[seed % len(TEMPLATES)]):
            draft.grow(generator.randint(0, most_steps // 2))
            if stays_in_range(case := draft.finish()):
                return case
    raise AssertionError(f"No network has room for {TEMPLATES[seed % len(TEMPLATES)][1]}")


def stays_in_range(case):
    peaks = [0.0]

    def watch(node, x):
        is_limit = node.op.tag == "constant" and x.isinf().all()
        if x.is_floating_point() and not is_limit:  # an attention mask has infinities
            peaks.append(float(x.nan_to_num(math.inf, math.inf, 0).abs().max()))
        if isinstance(node.op, MaxPool) and x.isinf().any():  # a window of padding has no index
            peaks.append(math.inf)
        return x

    net = case.network()
    for feed in replace(case.trial, turns=case.trial.corners[::2]).feeds(net):
        evaluate(graph_of(net), feed, watch)
    return max(peaks) <= _LARGEST_VALUE


def fits(graph, trial):
    """Whether every layer runs at every size of the trial, and is small."""
    return all(
        condition.is_met(sizes)
        for sizes in (*trial.corners, *trial.turns)
        for condition in graph.conditions
    ) and all(
        math.prod(shape_at(spec, trial.corners[2])) <= _MOST_ELEMENTS
        for node in graph.layers
        for spec in node.specs
    )


class _Draft:
    def __init__(self, seed, generator):
        self._seed, self._random = seed, generator
        self._inputs, self._trial = _inputs_and_trial(generator)
        self._net, self._steps, self._scope = Network(), [], ""
        exec(IMPORTS, names := {})
        self._names = names | {given[0]: self._net.input(*given) for given in self._inputs}
        self._values = [Value(name, x) for name, x in self._net.inputs.items()]
        self._last_read = self._values[0]
        self._has_precisions = generator.random() < 0.3

    def grow(self, count):
        goal = len(self._steps) + count
        for _ in range(10 * count):
            if len(self._steps) >= goal:
                break
            if (chance := self._random.random()) < 0.05:
                self._repeat()
            else:
                self.add(*self._random.choice(LAYERS if chance < 0.55 else OTHERS))

    def add(self, takes, template):
        """Mostly on a recent value, and often beside the last step, on what that read."""
        if not (values := [x for x in self._values if takes(x)]):
            return False
        x = values[-1 - int(self._random.expovariate(0.8)) % len(values)]
        if takes(self._last_read) and self._random.random() < 0.25:
            x = self._last_read
        choices, self._last_read = Choices(self._random, x, self._values), x
        counts = len(self._steps), len(self._values)
        for label, part in zip("abef_", template.split("; "), strict=False):
            if not (result := self._step(choices.fill(part.strip()))):
                del self._steps[counts[0] :], self._values[counts[1] :]
                return False
            setattr(choices, label, result)
        return True

    def _repeat(self):
        """An earlier step with the same weights, on this or another value."""
        if weighted := [step.code for step in self._steps if re.search(r"\b[WC]\(", step.code)]:
            code = self._random.choice(weighted)
            other = self._random.choice(self._values)
            old = next(x for x in self._values if x.code == reads(code)[0])
            if (old.ndim, old.dtype) == (other.ndim, other.dtype):
                self._step(code.replace(f"({old},", f"({other},", 1))

    def _step(self, code):
        try:
            result = eval(code, self._names)
        except TrtDslError:  # the arguments don't suit the shape, so others are drawn
            return None
        is_one = isinstance(result, Tensor)
        name = f"{'t' if is_one else 'r'}{len(self._steps)}"
        named = {name: result} if is_one else {f"{name}[{n}]": x for n, x in enumerate(result)}
        if not fits(Graph.of(self._net.inputs, named), self._trial):
            return None
        if self._random.random() < 0.2:
            self._scope = self._random.choice(["", "", "enc.0", "enc.1", "dec"])
        is_set = self._has_precisions and self._random.random() < 0.3
        precision = self._random.choice(["fp32", "fp32", "fp32", "fp16"]) if is_set else None
        self._steps.append(Step(name, code, self._scope, precision))
        self._names[name] = result
        self._values += [Value(*item) for item in named.items()]
        return self._values[-len(named)]

    def finish(self):
        read = {name for step in self._steps for name in reads(step.code)}
        made = self._values[len(self._inputs) :]
        outputs = [x.code for x in made if x.code not in read or self._random.random() < 0.1]
        outputs += [self._random.choice(self._values).code] * (self._random.random() < 0.05)
        return Case(self._seed, self._inputs, tuple(self._steps), tuple(outputs), self._trial)


def _inputs_and_trial(generator):
    choose = generator.choice
    spatial, varies = choose([1, 2, 2, 2, 2, 2, 3, 3]), generator.random() < 0.7
    shape, ranges = [choose([1, 2]), choose([1, 1, 2, 3, 3, 4, 5, 8, 16, 32])], {}
    if varies and generator.random() < 0.5:
        shape[0], ranges["n"] = "n", (1, choose([1, 2]), choose([2, 3]))
    unit = choose([1, 1, 1, 2, 4, 8])
    for name in "dhw"[3 - spatial :]:
        shape.append(side := choose(_SIDES[spatial]))
        if varies and (generator.random() < 0.7 or (name == "w" and not ranges)):
            usual = max(side // unit, 1)
            low = choose([1, usual, generator.randint(1, usual), generator.randint(1, usual)])
            ranges[name] = low, usual, usual + generator.randint(1, max(9 // unit, 1))
            shape[-1] = f"{unit}*{name}" if unit > 1 else name
    inputs = [("x", tuple(shape), choose(["float32"] * 14 + ["float16", "uint8"]))]
    inputs += [("z", tuple(shape), "float32")] * (generator.random() < 0.2)

    corners = tuple({name: sizes[n] for name, sizes in ranges.items()} for n in range(3))
    between = {name: generator.randint(low, high) for name, (low, _, high) in ranges.items()}
    turns = generator.sample([*corners, between], 3 if ranges else 1)
    precision = choose(["fp16"] * 6 + ["fp32"] * 4 + ["bf16"])
    tf32 = precision != "fp32" or choose([False, True])
    rewrites = choose([True] * 5 + [False, [*SPEEDUPS], [*SPEEDUPS]])
    return tuple(inputs), Trial(corners, (*turns, turns[0]), precision, tf32, rewrites)
