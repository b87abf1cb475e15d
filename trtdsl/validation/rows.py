"""The models that are set side by side, and what runs each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, check_choice, listing
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.network import Network
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.volumes.choice import Model


class Row(NamedTuple):
    model: Model
    reference: bool
    precision: Precision = "fp16"

    @property
    def building(self) -> dict[str, Any]:
        """Engines are built without `verify`: their error is the question."""
        return {"precision": self.precision, "reference": self.reference, "verify": False}


def rows_for(
    model: Model,
    precisions: Sequence[Precision],
    others: Mapping[str, Network | Engine],
    source: bool,
    quantized: Callable[[Network], Network] | None,
) -> dict[str, Row]:
    """The rest are held to the first."""
    for precision in precisions:
        check_choice("precision", precision, PRECISIONS)
    if quantized and not isinstance(model, Network):
        raise TrtDslError("An engine can't be quantised. Give the model that it was built from.")
    if taken := sorted(others.keys() & {"source", "engine", "int8", *PRECISIONS}):
        raise TrtDslError(f"{listing(taken)} is the name of a row already. Choose another.")
    if not source or any(isinstance(each, Engine) for each in (model, *others.values())):
        find_gpu()
    rows = {"engine": Row(model, False)}
    if not isinstance(model, Engine):
        rows = {"source": Row(model, True)} if source else {}
        rows |= {each: Row(model, False, each) for each in precisions if has_gpu()}
    if quantized and isinstance(model, Network):
        rows["int8"] = Row(quantized(model), not has_gpu())
    rows |= {name: Row(other, not has_gpu()) for name, other in others.items()}
    if not rows:
        raise TrtDslError("With no source and no precision, nothing would run. Give one.")
    return rows
