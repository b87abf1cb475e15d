"""Step: a small network that runs before or after a model, and is most often one kernel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import build
from trtdsl.compile.profiles import Profile
from trtdsl.graph.editing import with_outputs
from trtdsl.graph.graph import Graph
from trtdsl.graph.size import names_in
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network
from trtdsl.program.program import Program

Declared: TypeAlias = tuple[Sequence[int | str], Any]
"""An input's shape and type."""
T = TypeVar("T")

_SIDES = (1, 1080, 16384)
"""The range of a named size, where a step needs a plan. A kernel takes any size."""


class Step:
    def __init__(self, define: Callable[..., Mapping[str, Tensor]], *inputs: Declared) -> None:
        net = Network()
        given = [net.input(f"input {n}", *declared) for n, declared in enumerate(inputs)]
        places = {x: index for index, x in enumerate(given)}
        results = define(*given)
        made = {name: y for name, y in results.items() if y not in places}
        whole = Graph.of(net.inputs, made)
        self.graph = with_outputs(whole, whole.outputs)
        self._reads = [list(whole.inputs).index(name) for name in self.graph.inputs]
        self._passed = {name: places[y] for name, y in results.items() if y in places}

    def __call__(self, inputs: Sequence[T], run: Callable[[list[T]], dict[str, T]]) -> dict[str, T]:
        """`run` runs the graph on the inputs that it needs. A result may be an input itself."""
        made = run([inputs[index] for index in self._reads]) if self.graph.outputs else {}
        return made | {name: inputs[index] for name, index in self._passed.items()}

    @functools.cached_property
    def program(self) -> Program:
        names = names_in(tuple(x.shape for x in self.graph.inputs.values()))
        profile = Profile(*(dict.fromkeys(sorted(names), side) for side in _SIDES))
        options = Options(precision="fp32", verify=False, profiles=[profile], in_fp32=())
        with build(self.graph, options, {}) as executor:
            return executor.program
