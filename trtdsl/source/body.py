"""The body of one function: its statements, and the names of their values.

A statement's text has a NUL for each tensor that it reads. Names are chosen last, once it is known
which values are short-lived.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtdsl.graph.size import Call, Shape, Size, Symbolic, variable, variables
from trtdsl.graph.tensor import Node, Tensor, node_of
from trtdsl.ops.constants import Constant
from trtdsl.source import calls
from trtdsl.source.arrays import Arrays, is_scalar, name_of
from trtdsl.source.text import WIDTH, as_tuple, identifier, literal

_SHORT_NAMES = ("x", "y", "z")
_NEAR = 4
"""A value that is last read within this many statements gets a short name."""


@dataclass
class Statement:
    text: str
    reads: list[Tensor]
    results: Sequence[Tensor] = ()
    title: str = ""
    precision: str | None = None
    is_infix: bool = False
    has_call: bool = False
    """Calls of the file's own functions read best one to a line."""


class Body:
    def __init__(self, arrays: Arrays, path: str, is_outermost: bool = False) -> None:
        self.sizes: dict[Size, str] = {}
        """The run-time sizes that no tensor here has, and the parameters that bring them."""
        self._arrays, self._path, self._is_outermost = arrays, path, is_outermost
        self._statements: list[Statement] = []
        self._names: dict[Tensor, str] = {}
        self._known: list[Tensor] = []
        self._numbers: dict[Tensor, int] = {}
        self._holders: dict[Size | Shape, Tensor] = {}
        """The latest tensor with each size, and with each set of spatial sizes."""
        self._live: set[str] = set()
        self._counts = Counter[str]()
        self._functions: set[str] = set()

    def add_input(self, x: Tensor, name: str | None = None, text: str | None = None) -> str:
        usual = next((n for n in _SHORT_NAMES if n not in self._names.values()), "other")
        self._names[x] = identifier(name or usual, self._names.values())
        self._know(x)
        if text:
            self._statements.append(Statement(text, [], [x]))
        return self._names[x]

    def add_layer(self, node: Node) -> None:
        is_infix = node.op.kind in calls.INFIX
        inputs = [self._operand(x, bare=is_infix and self._fits(x, node)) for x in node.inputs]
        text = calls.expression(node, inputs, self._arrays, self._view, self._value)
        self._add(
            text,
            node.outputs,
            name_of(node).removesuffix(f".{node.op.kind}"),
            node.precision,
            is_infix,
        )

    def add_call(
        self,
        name: str,
        inputs: Sequence[Tensor],
        path: str | None,
        sizes: Sequence[Size],
        outputs: Sequence[Tensor],
        title: str,
    ) -> None:
        self._functions.add(name)
        arguments = [*map(self._operand, inputs), *([] if path is None else [self._view(path)])]
        self._add(f"{name}({', '.join([*arguments, *map(self._value, sizes)])})", outputs, title)
        self._statements[-1].has_call = True

    def add_statement(self, text: str, reads: Sequence[Tensor]) -> None:
        self._add(_filled(text, [self._operand(x) for x in reads]), (), "")

    def _add(
        self,
        text: str,
        results: Sequence[Tensor],
        title: str,
        precision: str | None = None,
        is_infix: bool = False,
    ) -> None:
        reads = [self._known[int(number)] for number in re.findall(r"\x01(\d+)\x01", text)]
        title = title.removeprefix(self._path).strip(".")
        self._statements.append(
            Statement(
                re.sub(r"\x01\d+\x01", "\0", text), reads, results, title, precision, is_infix
            )
        )
        for x in results:
            self._know(x)

    def _know(self, x: Tensor) -> None:
        self._numbers[x] = len(self._known)
        self._known.append(x)
        self._holders.update(dict.fromkeys([*x.shape, x.shape[2:]], x))

    # Expressions

    def _operand(self, x: Tensor, bare: bool = False) -> str:
        node = node_of(x)
        if not isinstance(node.op, Constant):
            return f"\x01{self._numbers[x]}\x01"
        if is_scalar(node):
            text = literal(
                (float if "float" in x.dtype else bool if x.dtype == "bool" else int)(
                    node.op.value.item()
                )
            )
            text = f"({text})" if bare and text[0] == "-" else text
        else:
            text = calls.array(self._view, self._arrays.keys[node, "value"])
        is_usual = x.dtype == "float32" and (node.op.value.dtype.kind == "f" or is_scalar(node))
        if bare and (is_usual or is_scalar(node)):
            return text
        return f"ops.constant({text}{'' if is_usual else f', {literal(x.dtype)}'})"

    def _fits(self, x: Tensor, node: Node) -> bool:
        """Whether the other operand is a tensor, which makes one of a plain number or array."""
        return any(
            not isinstance(node_of(other).op, Constant) for other in node.inputs if other != x
        )

    def _view(self, path: str) -> str:
        rest = path.removeprefix(self._path).strip(".") if self._path else path
        is_index = rest.isascii() and rest.isdecimal() and str(int(rest)) == rest
        return f"w / {rest if is_index else literal(rest)}" if rest else "w"

    def _value(self, value: Any) -> str:
        if isinstance(value, Symbolic):
            return self._size(value)
        if not isinstance(value, tuple):
            return literal(value)
        is_dynamic = len(value) > 1 and any(isinstance(size, Symbolic) for size in value)
        if is_dynamic and value in self._holders:
            return f"{self._operand(self._holders[value])}.shape[2:]"
        return as_tuple([self._value(item) for item in value])

    def _size(self, size: Symbolic) -> str:
        if (x := self._holders.get(size)) is not None:
            return f"{self._operand(x)}.shape[{x.shape.index(size)}]"
        if not self._is_outermost:
            return self.sizes.setdefault(size, identifier("size", self.sizes.values()))
        if size == variable(name := min(variables(size))):
            x, axis, whole = next(
                (x, axis, n)
                for x in self._known
                for axis, n in enumerate(x.shape)
                if variables(n) == {name}
            )
            return f"({self._operand(x)}.shape[{axis}] // {whole // size})"
        terms = [
            " * ".join([str(k)] * (k != 1 or not factors) + [self._factor(f) for f in factors])
            for factors, k in size.terms
        ]
        return f"({' + '.join(terms)})".replace("+ -", "- ")

    def _factor(self, factor: str | Call) -> str:
        if isinstance(factor, str):
            return self._size(variable(factor))
        left, right = self._value(factor.left), self._value(factor.right)
        function = {"max": "maximum", "scale": "scaled", "ratio": "ratio"}.get(factor.function)
        return f"sizes.{function}({left}, {right})" if function else f"({left} // {right})"

    # Lines

    def lines(self) -> list[str]:
        statements = self._nested()
        last_read = {x: number for number, item in enumerate(statements) for x in item.reads}
        self._live = {name for x, name in self._names.items() if x in last_read}
        self._live |= {*self._functions, *self.sizes.values()}
        lines: list[str] = []
        for precision, group in itertools.groupby(
            enumerate(statements), lambda pair: pair[1].precision
        ):
            lines += [f"with scope(precision={literal(precision)}):"] * bool(precision)
            for number, item in group:
                text = _filled(item.text, [self._names[x] for x in item.reads])
                self._live -= {self._names[x] for x in item.reads if last_read[x] == number}
                targets = [self._name(x, item.title, number, last_read) for x in item.results]
                lines.append(
                    "    " * bool(precision)
                    + (f"{', '.join(targets)} = " if targets else "")
                    + text
                )
        return _with_loops(lines)

    def _nested(self) -> list[Statement]:
        """A value that only the next statement reads is written in its place, if that fits."""
        counts = Counter(x for item in self._statements for x in item.reads)
        kept: list[Statement] = []
        for item in self._statements:
            while kept and len(kept[-1].results) == 1 and (x := kept[-1].results[0]) in item.reads:
                inner, at = kept[-1], item.reads.index(x)
                parts = item.text.split("\0")
                needs_brackets = inner.is_infix and not _stands_alone(*parts[at : at + 2])
                text = "\0".join(parts[: at + 1]) + (
                    f"({inner.text})" if needs_brackets else inner.text
                )
                text += "\0".join(parts[at + 1 :])
                is_long = len(text) + 4 * text.count("\0") > WIDTH - 12 or text.count("(") > 3
                if (
                    counts[x] > 1
                    or x in self._names
                    or inner.precision != item.precision
                    or is_long
                    or (inner.has_call and item.has_call)
                ):
                    break
                item.has_call |= inner.has_call
                item.text, item.reads[at : at + 1] = text, kept.pop().reads
            kept.append(item)
        return kept

    def _name(self, x: Tensor, title: str, number: int, last_read: dict[Tensor, int]) -> str:
        if x not in self._names:
            if x not in last_read:
                return "_"
            free = [name for name in _SHORT_NAMES if name not in self._live]
            is_brief = free and last_read[x] - number <= _NEAR
            self._names[x] = (
                free[0] if is_brief else identifier(title or "skip", self._live, self._counts)
            )
            self._live.add(self._names[x])
        return self._names[x]


def _stands_alone(before: str, after: str) -> bool:
    """Whether what comes between these is a whole argument or result, and no operator's operand."""
    return before.endswith(("(", "[", "=", ", ", "return ")) and after[:1] in ("", ")", "]", ",")


def _filled(text: str, values: Sequence[str]) -> str:
    return "".join(a + b for a, b in zip(text.split("\0"), [*values, ""], strict=True))


def _with_loops(lines: list[str]) -> list[str]:
    """Three or more lines that differ only in a rising index of the weights become a loop."""

    def pattern(pair: tuple[int, str]) -> tuple[Any, ...]:
        found = re.fullmatch(r'(x = \w+\(x, w / )(?:"([\w.]+)\.(0|[1-9]\d*)"|(\d+))\)', pair[1])
        return (found[1], found[2], int(found[3] or found[4]) - pair[0]) if found else (pair[0],)

    result = []
    for key, group in itertools.groupby(enumerate(lines), pattern):
        run = list(group)
        if len(run) < 3:
            result += [line for _, line in run]
            continue
        (call, owner, offset), first = key, run[0][0]
        limits = f"{first + offset}, " * bool(first + offset) + str(first + offset + len(run))
        result += [
            f"for index in range({limits}):",
            f"    {call}{f'{literal(owner)} / ' if owner else ''}index)",
        ]
    return result
