"""What a user is told when a module can't be exported or imported."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import Source
from trtdsl.graph.spec import DTYPES
from trtdsl.importer.guards import depends_on_data
from trtdsl.importer.origins import raising_line, source_of, written_name
from trtdsl.importer.registry import name_of
from trtdsl.optional import is_torch_tensor, torch

_MOST_LINES = 3
"""Of the places where one operator is used."""


class Unsupported(TrtDslError):
    """Its message goes on from the operator's name."""


class Lacking(Unsupported):
    """There is no converter, but a user could write one."""


def lacking(node: Any, results: list[Any]) -> Unsupported:
    """Why an operator has no converter."""
    name, tensors = name_of(node.target), list(filter(is_torch_tensor, results))
    given = [x.meta.get("val") for x in node.all_input_nodes]
    known = {str(size) for x in filter(is_torch_tensor, given) for size in x.shape}
    types = {str(x.dtype).removeprefix("torch.") for x in tensors + given if is_torch_tensor(x)}
    if is_random(node):
        return Unsupported("draws random numbers, which a network can't. Make them an input.")
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return Unsupported(
            "holds a graph of its own. Compute both branches and use torch.where, unroll a loop, "
            "and leave out autocast."
        )
    if foreign := sorted(types - {*DTYPES, "float64"}):
        return Unsupported(f"needs {foreign[0]}, which a network doesn't have. Use real floats.")
    if any(depends_on_data(n) and str(n) not in known for x in tensors for n in x.shape):
        return Unsupported("gives a shape that depends on data. Use a mask, nonzero or topk.")
    if name.startswith("python."):
        return Unsupported("is not supported on a size that varies. Use dynamic=False.")
    return Lacking("is not supported.")


def is_random(node: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


@dataclass
class Refusals:
    """All that is wrong with one module, for one message."""

    places: dict[str, dict[Source, None]] = field(default_factory=dict)
    convertible: dict[str, None] = field(default_factory=dict)

    def add(self, node: Any, error: TrtDslError) -> None:
        name, problem = written_name(node), str(error).splitlines()[0]
        if isinstance(error, Lacking):
            self.convertible[operator := name_of(node.target)] = None
            name += f" ({operator})" * (name != operator)
        problem = f" {problem}" if isinstance(error, Unsupported) else f": {_cause(problem)}"
        self.places.setdefault(name + problem, {})[source_of(node)] = None

    def check(self, module: Any) -> None:
        lines = [f"{type(module).__name__} can't be imported."]
        for problem, places in self.places.items():
            lines += [f"  {problem}", *(f"    at {x}" for x in list(places)[:_MOST_LINES])]
            if len(places) > _MOST_LINES:
                lines.append(f"    and at {len(places) - _MOST_LINES} more lines")
        if names := ", ".join(f'"{name}"' for name in self.convertible):
            lines.append(
                f"For {names}, write a function in the DSL or with ops.kernel, and mark it with "
                "@trtdsl.converter(name)."
            )
        if self.places:
            raise TrtDslError("\n".join(lines))


def _cause(problem: str) -> str:
    """Without the name of the layer, which the user never wrote."""
    head, _, rest = problem.partition(": ")
    return rest if rest and (" " not in head or head.endswith("'")) else problem


@contextmanager
def explaining_export(module: Any, is_dynamic: bool) -> Iterator[None]:
    """A failure is a few lines. PyTorch's own account has the whole graph, and shows on request."""
    is_verbose = os.environ.get("TRTDSL_VERBOSE", "0") not in ("", "0")
    try:
        with nullcontext() if is_verbose else _quietly():
            yield
    except Exception as error:  # the user's own code runs here
        kind, text = type(error).__name__, " ".join(str(error).strip().splitlines()[:1])[:300]
        if "DataDependent" in kind or "data-dependent" in text:
            cause = (
                "Its Python needs a value that depends on data, as in an `if`, a loop or int(). A "
                "network can't branch on data. Use torch.where or a mask; an empty list needs no "
                "test."
            )
        else:
            cause = f"{kind}: {text.rstrip('.')}. Check that it runs on the examples"
            cause += ", or try dynamic=False." if is_dynamic else "."
        lines = [f"torch.export can't capture {type(module).__name__}. {cause}"]
        lines += [f"  at {place}" for place in [raising_line(error)] if place]
        lines += ["Set TRTDSL_VERBOSE=1 for PyTorch's whole report."] * (not is_verbose)
        raise TrtDslError("\n".join(lines)) from (error if is_verbose else None)


@contextmanager
def _quietly() -> Iterator[None]:
    """On failure, the export both logs and prints."""
    from unittest.mock import patch

    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with patch("torch.export._trace.print", lambda *_, **__: None, create=True):
            yield
    finally:
        logging.disable(before)
