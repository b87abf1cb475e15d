"""A random network as lines of DSL, with the sizes and options to try it at."""

import re
from dataclasses import dataclass

from tests.random_networks.data import X
from trtdsl import Range
from trtdsl.graph.size import substitute

IMPORTS = """from tests.random_networks.data import HALVE, C, M, N, P, W
from trtdsl import Network, layers, ops, scope
"""
_PROGRAM = '''"""Seed {case.seed}. Run it from the project's root. It failed with:

{failure}
"""

import sys

sys.path.insert(0, ".")

from tests.random_networks.case import Trial
from tests.random_networks.checks import {check}
{source}
trial = {case.trial}
{check}(net, trial)
'''


@dataclass(frozen=True)
class Trial:
    """Sizes are dicts by name. An engine is built for `corners`, and run at each of `turns`."""

    corners: tuple
    turns: tuple
    precision: str = "fp16"
    tf32: bool = True
    rewrites: object = True

    @property
    def is_fixed(self):
        return self.corners[0] == self.corners[2]

    def ranges(self, net):
        return {
            name: Range(*(shape_at(x, sizes) for sizes in self.corners))
            for name, x in net.inputs.items()
        }

    def feeds(self, net):
        for turn, sizes in enumerate(self.turns):
            yield {
                name: X([turn, index], shape_at(x, sizes), x.dtype)
                for index, (name, x) in enumerate(net.inputs.items())
            }


@dataclass(frozen=True)
class Step:
    name: str
    code: str
    scope: str = ""
    precision: str | None = None

    def __str__(self):
        arguments = [repr(self.scope)] * bool(self.scope)
        arguments += [f"precision={self.precision!r}"] * bool(self.precision)
        opening = f"with scope({', '.join(arguments)}):\n    " * bool(arguments)
        return f"{opening}{self.name} = {self.code}"


@dataclass(frozen=True)
class Case:
    seed: int
    inputs: tuple
    """The name, shape and type of each."""
    steps: tuple
    outputs: tuple
    trial: Trial

    @property
    def source(self):
        inputs = [f"{name} = net.input{(name, *rest)!r}" for name, *rest in self.inputs]
        outputs = [f"net.output('out{n}', {code})" for n, code in enumerate(self.outputs)]
        return "\n".join([IMPORTS, "net = Network()", *inputs, *map(str, self.steps), *outputs])

    def network(self):
        exec(compile(self.source, "<random network>", "exec"), names := {})
        return names["net"]

    def program(self, check, failure):
        text = failure.replace("\\", "/").replace('"', "'")
        return _PROGRAM.format(case=self, check=check, failure=text, source=self.source)


def shape_at(x, sizes):
    return tuple(substitute(size, sizes) for size in x.shape)


def reads(code):
    """The values that a line names. One of several results is named with its index."""
    return re.findall(r"\b(?:x|z|t\d+|r\d+\[\d+\])(?![\w'])", code)
