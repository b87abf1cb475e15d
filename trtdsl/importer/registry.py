"""Which function turns each PyTorch operator into DSL."""

from collections.abc import Callable
from typing import Any, TypeVar

from trtdsl import ops
from trtdsl.graph.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
BUILT_IN: dict[str, Callable[..., Any]] = {}


def converter(*operators: Any) -> Callable[[Function], Function]:
    """Have `from_torch` replace an operator, such as "aten.lgamma", by the decorated function.

    It gets the operator's arguments: Tensors for values that depend on the input, NumPy arrays
    for weights, and the rest as they are. It returns a Tensor, or a sequence of them.
    """

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(map(name_of, operators), function))
        return function

    return register


def built_in(*operators: str) -> Callable[[Function], Function]:
    """One of trtdsl's own, which gets its arguments as `calls.converted` prepares them."""

    def register(function: Function) -> Function:
        BUILT_IN.update(dict.fromkeys(operators, function))
        return converter(*operators)(function)

    return register


def aten(*names: str) -> Callable[[Function], Function]:
    return built_in(*(f"aten.{name}" for name in names))


def tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else ops.constant(value)


def name_of(operator: Any) -> str:
    """The namespace and the name, without the overload."""
    operator = getattr(operator, "_opoverload", operator)  # which a custom_op wraps
    if not isinstance(operator, str) and not type(operator).__module__.startswith("torch._ops"):
        return f"python.{getattr(operator, '__name__', operator)}"
    return ".".join(str(operator).replace("::", ".").split(".")[:2])
