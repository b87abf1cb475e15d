"""Matching what a caller passes to a network's inputs, and finding its named sizes from that."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from trtdsl.arrays import is_bfloat16
from trtdsl.errors import TrtDslError, listing
from trtdsl.graph.size import Shape, Size, Symbolic, substitute, variables
from trtdsl.graph.spec import FLOATS, DType, Spec, show
from trtdsl.graph.tensor import Tensor

T = TypeVar("T")


def by_name(names: Collection[str], args: Sequence[T], kwargs: Mapping[str, T]) -> dict[str, T]:
    """A call's arguments by input name, in the inputs' order. One dict may stand for them all."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        kwargs, args = {**args[0], **kwargs}, []
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
        named = f" and the names {listing(list(kwargs))}" if kwargs else ""
        raise TrtDslError(
            f"The inputs are {listing(list(names), 20)}, but the call gave {len(args)} by position"
            f"{named}. Give each input once."
        )
    return {name: given[name] for name in names}


def one_or_all(results: dict[str, T]) -> T | dict[str, T]:
    return next(iter(results.values())) if len(results) == 1 else results


def is_named(size: Size) -> bool:
    """Whether it is a name times a whole number. The input of a stage may have any size."""
    match size:
        case Symbolic(terms=[([str()], _)]):
            return True
    return False


def named_part(size: Size) -> tuple[str, int]:
    """An input's dynamic size is a name times a whole number. Returns the two."""
    (name,) = variables(size)
    return name, substitute(size, {name: 1})


def bind_sizes(
    inputs: Mapping[str, Tensor] | Mapping[str, Spec], shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """The value of each named size, given the shapes of some or all of the inputs."""
    sizes: dict[str, Size] = {}
    for name, shape in shapes.items():
        declared = inputs[name].shape
        problem = f"The input {name!r} has the shape {show(declared)}, so it can't be {show(shape)}"
        if len(shape) != len(declared):
            raise TrtDslError(f"{problem}. Give it {len(declared)} dimensions.")
        for axis, (wanted, size) in enumerate(zip(declared, shape, strict=True)):
            if is_named(wanted):
                variable, multiple = named_part(wanted)
                if isinstance(size, int) and size % multiple:
                    raise TrtDslError(
                        f"{problem}. Make its dimension {axis} a multiple of {multiple}."
                    )
                sizes.setdefault(variable, size // multiple)
            if (expected := substitute(wanted, sizes)) != size:
                raise TrtDslError(f"{problem}. Make its dimension {axis} {expected}.")
    return sizes


def check_dtype(name: str, given: np.dtype[Any], wanted: DType) -> None:
    """Data converts from one float type to another, and from integers to wider integers."""
    if wanted in FLOATS:
        fits = given.kind == "f" or is_bfloat16(given)
    else:
        fits = given == wanted or (given.kind in "iu" and wanted in ("int32", "int64"))
    if not fits:
        hint = ", scaled as it was in training" if given == "uint8" and wanted in FLOATS else ""
        raise TrtDslError(f"The input {name!r} takes {wanted}, not {given}. Convert it{hint}.")
