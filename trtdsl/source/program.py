"""A graph as functions: one for each kind of block that the layers' names mark out."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from trtdsl.graph.graph import Graph
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.constants import Constant
from trtdsl.source.arrays import Arrays, name_of
from trtdsl.source.body import Body
from trtdsl.source.text import as_tuple, identifier, literal, wrapped

_LEAST_LAYERS = 3
_MOST_VALUES = 6
_FILE = '''"""A network in trtdsl. Its weights are in the safetensors file of the same name."""

from pathlib import Path

from trtdsl import {names}


{code}
'''
_MAIN = """if __name__ == "__main__":
    weights = load_weights(Path(__file__).with_suffix(".safetensors"))
    {name}(weights).summary()"""


class Program:
    def __init__(self, graph: Graph, name: str) -> None:
        self.arrays = Arrays(graph)
        self._graph, self._name = graph, identifier(name)
        self._functions: dict[str, str] = {}
        """By their text without the name."""
        self._taken, self._counts = {self._name}, Counter[str]()
        self._readers: dict[Tensor, list[Node | None]] = defaultdict(list)
        for node in graph.layers:
            for x in node.inputs:
                self._readers[x].append(node)
        for x in graph.outputs.values():
            self._readers[x].append(None)

    def text(self, has_metadata: bool) -> str:
        graph = self._graph
        body = Body(self.arrays, "", is_outermost=True)
        for name, x in graph.inputs.items():
            shape = as_tuple([literal(n if isinstance(n, int) else str(n)) for n in x.shape])
            dtype = "" if x.dtype == "float32" else f", {literal(x.dtype)}"
            body.add_input(x, name, f"net.input({literal(name)}, {shape}{dtype})")
        self._fill(body, [n for n in graph.layers if not isinstance(n.op, Constant)], "")
        for name, x in graph.outputs.items():
            body.add_statement(f"net.output({literal(name)}, \0)", [x])
        lines = [
            "net = Network()",
            *["net.metadata = w.metadata"] * has_metadata,
            *body.lines(),
            "return net",
        ]
        blocks = [f"def {name}{text}" for text, name in self._functions.items()]
        blocks.append(f"def {self._name}(w: Weights) -> Network:\n{_indented(lines)}")
        blocks.append(_MAIN.format(name=self._name))
        code = "\n\n\n".join(
            "\n".join(part for line in block.split("\n") for part in wrapped(line))
            for block in blocks
        )
        optional = {
            "Tensor": ": Tensor",
            "layers": "layers.",
            "ops": "ops.",
            "scope": "with scope(",
            "sizes": "sizes.",
        }
        names = [
            "Network",
            "Weights",
            "load_weights",
            *(k for k, sign in optional.items() if sign in _without_strings(code)),
        ]
        return _FILE.format(names=", ".join(sorted(names)), code=code)

    def _fill(self, body: Body, nodes: Sequence[Node], path: str) -> None:
        """Add the nodes, which are all under `path`: as calls where a run of them makes a block."""
        depth = path.count(".") + bool(path)

        def child(node: Node) -> str:
            parts = name_of(node).split(".")
            return ".".join(parts[: depth + 1]) if len(parts) > depth + 1 else ""

        for inner, group in itertools.groupby(nodes, child):
            run = list(group)
            if not inner:
                for node in run:
                    body.add_layer(node)
            elif not self._add_call(body, run, inner):
                self._fill(body, run, inner)

    def _add_call(self, caller: Body, nodes: list[Node], path: str) -> bool:
        inside = set(nodes)
        reads = dict.fromkeys(x for node in nodes for x in node.inputs if node_of(x) not in inside)
        inputs = [x for x in reads if not isinstance(node_of(x).op, Constant)]
        outputs = [
            x for node in nodes for x in node.outputs if not inside.issuperset(self._readers[x])
        ]
        owners = [*nodes, *(node_of(x) for x in reads if x not in inputs)]
        keys = [self.arrays.keys.get((node, role)) for node in owners for role in node.op.arrays]
        children = {name_of(node)[len(path) :].split(".")[1] for node in nodes}
        if (
            len(nodes) < _LEAST_LAYERS
            or len(children) == 1
            or max(len(inputs), len(outputs)) > _MOST_VALUES
            or not all(key.startswith(f"{path}.") for key in filter(None, keys))
        ):
            return False
        body = Body(self.arrays, path)
        parameters = [f"{body.add_input(x)}: Tensor" for x in inputs]
        self._fill(body, nodes, path)
        body.add_statement(f"return {', '.join(chr(0) * len(outputs))}", outputs)
        lines = body.lines()
        parameters += ["w: Weights"] * any(keys) + [f"{name}: int" for name in body.sizes.values()]
        returns = "Tensor" if len(outputs) == 1 else "tuple[Tensor, ...]"
        text = f"({', '.join(parameters)}) -> {returns}:\n{_indented(lines)}"
        if text not in self._functions:
            self._functions[text] = identifier(self._title(path), self._taken, self._counts)
            self._taken.add(self._functions[text])
        caller.add_call(
            self._functions[text],
            inputs,
            path if any(keys) else None,
            list(body.sizes),
            outputs,
            path,
        )
        return True

    def _title(self, path: str) -> str:
        kind = self.arrays.classes.get(path, "Sequential")
        *_, parent, last = ["", *path.split(".")]
        return kind if kind != "Sequential" else f"{parent}_block" if last.isdecimal() else last


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _without_strings(code: str) -> str:
    return re.sub(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'', "", code)
