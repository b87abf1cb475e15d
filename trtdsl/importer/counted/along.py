"""The operators that work along a padded axis: sizes, slices, joins, reductions and sorts."""

from __future__ import annotations

import functools
import math
from typing import Any

from trtdsl import ops
from trtdsl.graph.size import product
from trtdsl.graph.spec import FLOATS
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.aten_shapes import END
from trtdsl.importer.counted.ledger import Count, filled
from trtdsl.importer.counted.rules import Call, as_it_is, dims_of, rule
from trtdsl.importer.guards import depends_on_data
from trtdsl.importer.registry import tensor
from trtdsl.ops.scans import neutral

_REDUCTIONS = {
    **dict.fromkeys(("sum", "cumsum", "any", "mean"), "sum"),
    **dict.fromkeys(("prod", "cumprod", "all"), "prod"),
    **dict.fromkeys(("amax", "max", "argmax", "softmax", "_softmax"), "amax"),
    **dict.fromkeys(("log_softmax", "_log_softmax"), "amax"),
    **dict.fromkeys(("amin", "min", "argmin"), "amin"),
}
"""The reduction whose neutral value each takes for its padding."""


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Count) else number


@rule("sym_size")
def size(call: Call) -> Any:
    x, dim = call.args[0], call.args[1] % call.args[0].ndim
    counts = call.counts("self")
    return Count(counts[dim], x.shape[dim]) if dim in counts else x.shape[dim]


@rule("sym_numel")
def numel(call: Call) -> Count:
    shape = call.args[0].shape
    count = functools.reduce(ops.mul, (dict(enumerate(shape)) | call.counts("self")).values())
    call.ledger.note(call.result, count)
    return Count(count, product(shape))


@rule("arange")
def arange(call: Call) -> Tensor:
    *start, end = call.args[:2]
    if not isinstance(end, Count) or start not in ([], [0]) or call.args[2:] not in ((), (1,)):
        call.refuse()
    call.ledger.note(call.result.shape[0], end.value)
    return tensor(call.run(end=call.most(end)))


@rule("view", "reshape", "_unsafe_view", "flatten")
def reshape(call: Call) -> Tensor:
    """The padding must stay at the end of one axis, so what comes before that axis must be kept."""
    x, counts = tensor(call.args[0]), call.counts("self")
    y: Tensor = call.run()
    dims = [dim for dim, size in enumerate(call.result.shape) if depends_on_data(size)]
    if len(dims) != len(counts):
        call.refuse()
    for (old, count), new in zip(counts.items(), dims, strict=True):
        if product(x.shape[:old]) != product(y.shape[:new]):
            call.refuse()
        before, after = product(x.shape[old + 1 :]), product(y.shape[new + 1 :])
        if before != after:
            if len(dims) > 1:
                call.refuse()
            count = count * before // after
        call.ledger.note(call.result.shape[new], count)
    return y


@rule("select")
def select(call: Call) -> Tensor:
    x, dim, index = tensor(call.args[0]), call.args[1] % call.args[0].ndim, call.args[2]
    length = call.counts("self").get(dim, x.shape[dim])
    if not isinstance(index, Count) and not isinstance(length, Tensor):
        return tensor(call.run())
    index = tensor(_value(index))
    index = ops.clamp(ops.where(index < 0, index + length, index), 0, x.shape[dim] - 1)
    return ops.index_select(x, dim, index)


@rule("slice")
def slice_(call: Call) -> Tensor:
    given, x = call.given, tensor(call.args[0])
    dim, start, end, step = given["dim"] % x.ndim, given["start"] or 0, given["end"], given["step"]
    end = None if isinstance(end, int) and end >= END else end
    length = call.counts("self").get(dim, x.shape[dim])
    if not any(isinstance(n, Count | Tensor) for n in (start, end, length)):
        return tensor(call.run())
    if start == 0 and end is None and step == 1:
        return x

    def place(bound: Any) -> Tensor:
        bound = tensor(_value(bound))
        return ops.clamp(ops.where(bound < 0, bound + length, bound), 0, length)

    first, last = place(start), tensor(length) if end is None else place(end)
    call.ledger.note(call.result.shape[dim], ops.maximum((last - first + step - 1) // step, 0))
    if isinstance(start, int) and start >= 0:
        stop = end.most if isinstance(end, Count) else end
        return tensor(call.run(end=stop if isinstance(stop, int) and stop > 0 else None))
    places = ops.arange(0, x.shape[dim], step) + first
    return ops.index_select(x, dim, ops.minimum(places, x.shape[dim] - 1))


@rule("slice_scatter")
def slice_scatter(call: Call) -> Any:
    given = call.given
    is_whole = given["end"] is None or (isinstance(given["end"], int) and given["end"] >= END)
    if is_whole and not given["start"] and given["step"] == 1:
        return tensor(given["src"]).to(given["self"].dtype)
    return as_it_is(call)


@rule("cat", "concat")
def cat(call: Call) -> Tensor:
    """The real entries of the parts are moved up to each other."""
    joined: Tensor = call.run()
    dim = call.given["dim"] % joined.ndim
    pairs = zip(call.args[0], call.source("tensors"), strict=True)
    parts = [(x.shape[dim], call.counts(node).get(dim)) for x, node in pairs if 0 not in x.shape]
    if all(count is None for _, count in parts):
        return joined
    order = places = ops.arange(joined.shape[dim])
    total = ops.constant(0)
    for size, count in parts:
        total = total + (size if count is None else count)
        if count is not None:
            places = places + ops.where(order >= total, size - count, 0)
    call.ledger.note(call.result.shape[dim], total)
    return ops.index_select(joined, dim, ops.minimum(places, joined.shape[dim] - 1))


@rule("repeat")
def repeat(call: Call) -> Any:
    x, repeats = call.args
    if any(repeats[dim - x.ndim] != 1 for dim in call.counts("self")):
        call.refuse()
    return call.run()


@rule(*_REDUCTIONS)
def reduce(call: Call) -> Any:
    x, given = tensor(call.args[0]), call.given
    if "other" in given:  # max and min of two tensors
        return call.run()
    dims = dims_of(given, x.ndim)
    counts = {dim: count for dim, count in call.counts("self").items() if dim in dims}
    if call.name.startswith("arg") and given["dim"] is None and set(counts) != {0}:
        call.refuse()
    y = call.run(self=filled(x, counts, neutral(_REDUCTIONS[call.name], x.dtype)))
    for dim, count in counts.items() if call.name == "mean" else ():
        y = y * (ops.constant(x.shape[dim], "float32") / count)
    return y


@rule("sort", "topk")
def rank(call: Call) -> Any:
    """The padding is ranked last. A sort is stable, so real entries win a tie with it."""
    x, given = tensor(call.args[0]), call.given
    counts = {dim: n for dim, n in call.counts("self").items() if dim == given["dim"] % x.ndim}
    is_descending = given.get("descending", given.get("largest"))
    last = neutral("amax" if is_descending else "amin", x.dtype)
    if call.name == "sort" and x.dtype in FLOATS and not is_descending:
        last = math.nan
    return call.run(self=filled(x, counts, last))


@rule("flip")
def flip(call: Call) -> Tensor:
    x, counts = tensor(call.args[0]), call.counts("self")
    for dim in dims_of(call.given, x.ndim) if call.args[1] else ():
        last = counts.get(dim, x.shape[dim]) - 1
        x = ops.index_select(x, dim, ops.maximum(last - ops.arange(x.shape[dim]), 0))
    return x


@rule("mm", "bmm", "matmul", "addmm", "baddbmm", "linear")
def multiply(call: Call) -> Any:
    padded = {role: counts for role in call.given if (counts := call.counts(role))}
    return call.run(**{role: filled(call.given[role], n, 0) for role, n in padded.items()})
