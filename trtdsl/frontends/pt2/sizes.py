"""A program's inputs, and what it assumes of their sizes. Its formulas are parsed, never run."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.frontends.pt2.archive import dtype_of
from trtdsl.graph.conditions import Condition
from trtdsl.graph.size import Size, maximum, minimum, product, substitute, variable, variables
from trtdsl.graph.spec import DTYPES
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network
from trtdsl.ops.shape import requiring
from trtdsl.optional import torch

_MAX_ELEMENTS = 2**31
_MAX_FORMULA = 2000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Integer": int,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: product(factors),
    **dict.fromkeys(("max", "torch.sym_max"), lambda *sizes: functools.reduce(maximum, sizes)),
    **dict.fromkeys(("min", "torch.sym_min"), lambda *sizes: functools.reduce(minimum, sizes)),
}
_MARGINS: dict[type, Callable[[Size], Size]] = {
    ast.Eq: lambda gap: minimum(gap, -gap),
    ast.NotEq: lambda gap: maximum(gap, -gap) - 1,
    ast.GtE: lambda gap: gap,
    ast.Gt: lambda gap: gap - 1,
    ast.LtE: lambda gap: -gap,
    ast.Lt: lambda gap: -gap - 1,
}
"""From the left side less the right, to what is at least 0 where the comparison holds."""


class Inputs:
    def __init__(self, program: Any, path: Path, dynamic: bool) -> None:
        self._program, self._path = program, path
        module = program["graph_module"]
        given = [
            x["user_input"]["arg"] for x in module["signature"]["input_specs"] if "user_input" in x
        ]
        if not given or not all("as_tensor" in x for x in given):
            raise TrtDslError(f"{path} must take tensors, and only those. Export it so.")
        names = [x["as_tensor"]["name"] for x in given]
        self._metas = {name: module["graph"]["tensor_values"][name] for name in names}
        self._formulas: dict[tuple[str, int], Size] = {}
        self._labels: dict[Size, str] = {}
        self.shapes = {
            name: [
                self._label(name, axis, size) if dynamic else _example(size)
                for axis, size in enumerate(meta["sizes"])
            ]
            for name, meta in self._metas.items()
        }

    def _label(self, name: str, axis: int, size: Any) -> int | str:
        """As `from_torch` names it, where the program has a name like s77."""
        if "as_int" in size:
            return _example(size)
        formula = _size(_parsed(size["as_expr"]["expr_str"]), {})
        if isinstance(formula, int):
            return formula
        self._formulas[name, axis] = formula
        symbol, slope, offset = _line(formula)
        back, index = len(self._metas[name]["sizes"]) - axis, list(self._metas).index(name)
        side = "n" if axis == 0 else "dhw"[-back] if axis > 1 and back <= 3 else f"s{axis}_"
        label = self._labels.setdefault(
            formula if offset else variable(symbol), f"{side}{index or ''}"
        )
        return label if offset or slope == 1 else f"{slope}*{label}"

    def examples(self) -> list[Any]:
        shapes = [list(map(_example, meta["sizes"])) for meta in self._metas.values()]
        if sum(map(math.prod, shapes)) > _MAX_ELEMENTS:
            raise TrtDslError(
                f"{self._path} has inputs of over {_MAX_ELEMENTS:,} elements, more than an engine "
                "takes. Export it with smaller ones."
            )
        dtypes = (dtype_of(meta["dtype"]) for meta in self._metas.values())
        return [torch.zeros((), dtype=d).expand(s) for s, d in zip(shapes, dtypes, strict=True)]

    def added_to(self, net: Network) -> list[Tensor]:
        """The inputs, in a network that refuses the sizes that the program refuses."""
        for name, meta in self._metas.items():
            dtype = str(dtype_of(meta["dtype"])).removeprefix("torch.")
            net.input(name, self.shapes[name], dtype if dtype in DTYPES else "float32")
        first, *others = net.inputs.values()
        conditions = [*self._ranges(net.inputs), *self._guards(net.inputs)] if self._labels else []
        return [requiring(first, conditions), *others]

    def _ranges(self, inputs: Mapping[str, Tensor]) -> Iterator[Condition]:
        for (name, axis), formula in self._formulas.items():
            size, (symbol, slope, offset) = inputs[name].shape[axis], _line(formula)
            yield Condition((size - offset) % slope, exact=True)
            limits = self._program["range_constraints"].get(symbol, {})
            if (limits.get("min_val") or 0) > 2:  # PyTorch writes 2 where it means any
                yield Condition(size - offset - slope * limits["min_val"], exact=False)
            if limits.get("max_val") is not None and limits["max_val"] < _MAX_ELEMENTS:
                yield Condition(slope * limits["max_val"] + offset - size, exact=False)

    def _guards(self, inputs: Mapping[str, Tensor]) -> Iterator[Condition]:
        unread = []
        for guard in self._program.get("guards_code", ()):
            try:
                test = _parsed(guard)
                if isinstance(test, ast.Compare) and list(map(type, test.ops)) == [ast.Eq]:
                    gap = _size(test.left, inputs) - _size(test.comparators[0], inputs)
                    yield Condition(gap, exact=True)
                else:
                    yield Condition(_size(test, inputs), exact=False)
            except (KeyError, ValueError, SyntaxError):
                unread.append(guard[:100])
        if unread:
            warn(
                f"{self._path} holds only where {listing(unread, 3)}, which trtdsl can't check. "
                "Keep to such sizes, or give dynamic=False."
            )


def _example(size: Any) -> int:
    return operator.index((size if "as_int" in size else size["as_expr"]["hint"])["as_int"])


def _line(formula: Size) -> tuple[str, int, int]:
    """An input's size is a symbol times a slope, plus an offset."""
    (symbol,) = variables(formula)
    offset, one = (substitute(formula, {symbol: value}) for value in (0, 1))
    return symbol, one - offset, offset


def _parsed(text: str) -> ast.expr:
    if len(text) > _MAX_FORMULA:
        raise ValueError("a formula is too long")
    return ast.parse(text, mode="eval").body


def _size(node: ast.expr, inputs: Mapping[str, Tensor]) -> Size:
    """A condition comes to a size that is at least 0 where it holds."""
    result: Size
    match node:
        case ast.Constant(int(number)):
            result = number
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name.isidentifier():
            result = variable(name)
        case ast.UnaryOp(ast.USub(), operand):
            result = -_size(operand, inputs)
        case ast.BinOp(left, op, right):
            result = _OPERATORS[type(op)](_size(left, inputs), _size(right, inputs))
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            result = inputs["_".join(re.findall(r"\w+", ast.unparse(tensor))[1:]).lower()].shape[
                axis
            ]
        case ast.Call(function, arguments):
            result = _FUNCTIONS[ast.unparse(function)](*(_size(x, inputs) for x in arguments))
        case ast.Compare(left, ops, rights):
            sides = [_size(side, inputs) for side in (left, *rights)]
            steps = zip(ops, sides, sides[1:], strict=False)
            result = functools.reduce(minimum, (_MARGINS[type(op)](a - b) for op, a, b in steps))
        case ast.BoolOp(op, tests):
            margins = (_size(test, inputs) for test in tests)
            result = functools.reduce(minimum if isinstance(op, ast.And) else maximum, margins)
        case _:
            raise ValueError(f"{ast.unparse(node)!r} is no size")
    return result
