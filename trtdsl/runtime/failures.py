"""Telling a full GPU from TensorRT's other failures, by what it logged."""

import re

from trtdsl.backend.log import quote
from trtdsl.errors import TrtDslError
from trtdsl.runtime.cuda import OutOfMemoryError


def is_out_of_memory(errors: list[str]) -> bool:
    return bool(re.search(r"out.?of.?memory|CUDA error 2\b", " ".join(errors), re.IGNORECASE))


def failure(
    problem: str, errors: list[str], kind: type[TrtDslError] = TrtDslError, place: str = ""
) -> TrtDslError:
    """A full GPU is never a `FaultError`, which would put a slow engine into the cache."""
    return (OutOfMemoryError if is_out_of_memory(errors) else kind)(problem + quote(errors) + place)
