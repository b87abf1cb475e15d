"""Which operators may run on padded tensors as they are, and the table of rules for the others."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from trtdsl import ops
from trtdsl.graph.size import is_size, maximum, minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.calls import by_role, convert, examples_of, leaves_of
from trtdsl.importer.counted.ledger import Count, Ledger
from trtdsl.importer.refusals import Lacking, Unsupported, lacking
from trtdsl.importer.registry import CONVERTERS, Function, name_of
from trtdsl.optional import torch

RULES: dict[str, Callable[[Call], Any]] = {}

SELECTING: set[str] = set()
"""The operators that make a count where there was none."""

_SIZES = ("size", "shape", "repeats", "k")
_KEEP_PLACES = re.compile(
    r"aten\.(permute|transpose|t|unsqueeze|squeeze|stack|expand|contiguous|alias|detach|_to_copy"
    r"|type_as|copy|fill|where|masked_fill|floor_divide|__\w+__|\w*dropout|new_\w+|\w+_like|zeros"
    r"|ones|full|empty|scalar_tensor|relu6|leaky_relu|prelu|gelu|hardswish|lift_fresh_copy)"
)
_BY_BATCH = re.compile(
    r".*(conv|pool|upsample|pad|pixel_|grid_sampler|roi_align|im2col|col2im"
    r"|(batch|group|instance|layer|rms)_norm).*"
)
_ON_COUNTS: dict[str, tuple[Callable[..., Tensor], Any]] = {
    "add": (ops.add, lambda a, b: a + b),
    "mul": (ops.mul, lambda a, b: a * b),
    "sym_min": (ops.minimum, minimum),
    "sym_max": (ops.maximum, maximum),
    "sub": (ops.sub, None),
    "floordiv": (ops.floor_divide, None),
    "truediv": (ops.div, None),
    "mod": (ops.remainder, None),
    "neg": (ops.neg, None),
    "sym_float": (lambda x: x.to("float32"), None),
}
"""Python's operators, and how the result's maximum follows from the operands'."""


def rule(*names: str, selects: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        whole = [name if "." in name else f"aten.{name}" for name in names]
        RULES.update(dict.fromkeys(whole, function))
        SELECTING.update(whole if selects else ())
        return function

    return register


@dataclass
class Call:
    ledger: Ledger
    node: Any
    args: Any
    kwargs: Any

    @property
    def name(self) -> str:
        return name_of(self.node.target).partition(".")[2]

    @property
    def given(self) -> dict[str, Any]:
        """The arguments by their names in the schema."""
        return by_role(self.node, self.args, self.kwargs)

    @property
    def result(self) -> Any:
        """The export's example of the first result."""
        return examples_of(self.node)[0]

    def source(self, role: str) -> Any:
        """The export's node for an argument, or a list of them."""
        return by_role(self.node, self.node.args, self.node.kwargs).get(role)

    def counts(self, source: Any) -> dict[int, Tensor]:
        """Of an argument, by its name or its node."""
        source = self.source(source) if isinstance(source, str) else source
        return self.ledger.counts_of(getattr(source, "meta", {}).get("val"))

    def run(self, /, **changes: Any) -> Any:
        """The ordinary converter. A count becomes its maximum as a size, and else its value."""

        def padded(role: str, value: Any) -> Any:
            if isinstance(value, list):
                return [padded(role, item) for item in value]
            if isinstance(value, Count) and role in _SIZES:
                return self.most(value)
            return value.value if isinstance(value, Count) else value

        given = {role: padded(role, x) for role, x in (self.given | changes).items()}
        roles = [role.name for role in self.node.target._schema.arguments]
        args = [given[role] for role in roles[: len(self.args)]]
        return convert(self.node, args, {role: given[role] for role in self.kwargs})

    def most(self, count: Count) -> Any:
        if count.most is None:
            raise Unsupported("takes a size from data, which has no maximum. Use a mask.")
        return count.most

    def refuse(self) -> NoReturn:
        raise Unsupported(
            "is not supported along an axis whose length depends on data. Do it before the mask, "
            "or on the network's results."
        )


def is_counted(ledger: Ledger, node: Any, args: Any, kwargs: Any) -> bool:
    """Whether the node reads or makes a size or a number that depends on data."""
    if any(isinstance(leaf, Count) for leaf in leaves_of((args, kwargs))):
        return True
    if name_of(node.target) == "python.getitem":
        return False
    if any(ledger.counts_of(source.meta.get("val")) for source in node.all_input_nodes):
        return True
    name, masks = name_of(node.target), [x for x in leaves_of(args[1:]) if isinstance(x, Tensor)]
    if name == "aten.index":
        return any(x.dtype == "bool" for x in masks)
    if name == "aten.where":
        return len(args) == 1
    return name in SELECTING


def run_counted(ledger: Ledger, node: Any, args: Any, kwargs: Any) -> Any:
    call, name = Call(ledger, node, args, kwargs), name_of(node.target)
    if name.startswith("python."):
        return _arithmetic(call)
    if name not in CONVERTERS and name not in SELECTING:
        if isinstance(error := lacking(node, examples_of(node)), Lacking):
            as_it_is(call)  # refuses where a converter would get padding among its data
        raise error
    result = RULES.get(name, as_it_is)(call)
    if any(map(ledger.has_lost, examples_of(node))):
        call.refuse()
    return result


def as_it_is(call: Call) -> Any:
    """For an operator that keeps the entries of each padded axis apart."""
    given, name = call.given, name_of(call.node.target)
    if not (torch.Tag.pointwise in call.node.target.tags or _KEEP_PLACES.fullmatch(name)):
        for source in call.node.all_input_nodes:
            padded, rank = set(call.counts(source)), getattr(source.meta["val"], "ndim", 0)
            if "dim" in given or "dims" in given:
                is_apart = not padded or padded.isdisjoint(dims_of(given, rank))
            else:
                is_batch = padded == {0} and _BY_BATCH.fullmatch(name) and not given.get("training")
                is_apart = not padded or bool(is_batch and call.ledger.counts_of(call.result))
            if not is_apart:
                call.refuse()
    return call.run()


def dims_of(given: dict[str, Any], rank: int) -> set[int]:
    """The axes that a call names. With none it means all."""
    dims = given.get("dim", given.get("dims"))
    return set(range(rank)) if dims in (None, []) else {int(d) % rank for d in np.ravel(dims)}


def _arithmetic(call: Call) -> Count:
    if call.name not in _ON_COUNTS:
        raise Unsupported("is not supported on a number that depends on data. Use tensors.")
    function, bound = _ON_COUNTS[call.name]
    value = function(*(x.value if isinstance(x, Count) else x for x in call.args))
    limits = [x.most if isinstance(x, Count) else x for x in call.args]
    known: list[Any] = [limit for limit in limits if is_size(limit)]
    most = bound(*known) if bound and len(known) == 2 else None
    if call.name == "sym_min" and len(known) == 1:
        most = known[0]
    if call.name in ("sub", "floordiv") and len(known) == 2 and not isinstance(call.args[1], Count):
        most = known[0] - known[1] if call.name == "sub" else known[0] // known[1]
    if isinstance(call.result, torch.SymInt):
        call.ledger.note(call.result, value)
    return Count(value, most)
