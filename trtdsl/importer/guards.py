"""What the module's Python assumed of the input's sizes, which the network must then insist on."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.graph.conditions import Condition
from trtdsl.graph.size import Size, maximum, minimum, product, variable
from trtdsl.optional import is_torch_source

_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: product(factors),
    "Pow": lambda base, exponent: product([base] * exponent),
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: a // b),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a % b),
}


def depends_on_data(size: Any) -> bool:
    """Of a size or a number in the export."""
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    return hasattr(size, "node") and bool(free_unbacked_symbols(size.node.expr))


def own_guards(shape_env: Any, start: int = 0) -> Iterator[tuple[Any, Any]]:
    """The branches that the module's own code took. PyTorch's kernels branch too, to no effect."""
    for guard in shape_env.guards[start:]:
        place = guard.sloc.framework_loc
        if not is_torch_source(str(getattr(place, "filename", place))):
            yield guard.expr.xreplace(shape_env.replacements), guard.sloc


def assumptions(shape_env: Any, symbols: Mapping[Any, Size]) -> Iterator[Condition]:
    for relation, place in own_guards(shape_env):
        try:
            yield from _conditions(relation, symbols)
        except (KeyError, TypeError):
            raise TrtDslError(
                f"The module branches on {relation} at {place}, which trtdsl can't follow for "
                "other sizes. Use dynamic=False."
            ) from None


def is_followed(relation: Any) -> bool:
    """Whether a network can check it as it runs."""
    try:
        list(_conditions(relation, {each: variable(str(each)) for each in relation.free_symbols}))
    except (KeyError, TypeError):
        return False
    return True


def _conditions(relation: Any, symbols: Mapping[Any, Size]) -> Iterator[Condition]:
    kind = type(relation).__name__
    if kind in ("And", "BooleanTrue"):
        for part in relation.args:
            yield from _conditions(part, symbols)
        return
    left, right = (_size(side, symbols) for side in relation.args)
    gap = left - right
    margins = {
        "Equality": gap,
        "Unequality": maximum(gap, -gap) - 1,
        "GreaterThan": gap,
        "StrictGreaterThan": gap - 1,
        "LessThan": -gap,
        "StrictLessThan": -gap - 1,
    }
    yield Condition(margins[kind], exact=kind == "Equality")


def _size(expression: Any, symbols: Mapping[Any, Size]) -> Size:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return symbols[expression]
    arguments = [_size(part, symbols) for part in expression.args]
    return _FUNCTIONS[type(expression).__name__](*arguments)  # type: ignore[no-any-return]
