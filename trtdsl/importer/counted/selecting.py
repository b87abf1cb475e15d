"""The operators that make a list from data, and those that read or write through such a list."""

from __future__ import annotations

import math
from typing import Any

from trtdsl import ops
from trtdsl.graph.size import bounds, minimum, product
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.counted.ledger import Count, filled
from trtdsl.importer.counted.rules import Call, as_it_is, rule
from trtdsl.importer.guards import depends_on_data
from trtdsl.importer.refusals import Unsupported
from trtdsl.importer.registry import name_of, tensor
from trtdsl.ops.indexing import sliced
from trtdsl.ops.promotion import broadcast
from trtdsl.optional import is_torch_tensor, torch

_CANDIDATES = 3072
"""The most boxes that take part in NMS."""


def _places(call: Call, mask: Tensor, sizes: Any) -> Tensor:
    """The rows of `nonzero`. Their count is noted for the new ones among the export's `sizes`."""
    ledger = call.ledger
    if mask not in ledger.masks:
        every = product(mask.shape)
        most = every if ledger.max_count is None else minimum(every, ledger.max_count)
        found = ops.nonzero(mask, most)
        ledger.masks[mask] = found.indices, found.count
        ledger.checks += [found.complete] * (ledger.max_count is not None)
    indices, count = ledger.masks[mask]
    _note(call, sizes, count)
    return indices


def _note(call: Call, sizes: Any, count: Tensor) -> None:
    if not (varying := [size for size in sizes if depends_on_data(size)]):
        raise Unsupported(
            "makes a list whose length depends on data, but later code needs it to have one "
            "length. Use topk, or torch.nonzero_static."
        )
    for size in varying:
        call.ledger.note(size, count)


def _mask(call: Call, mask: Any, source: Any) -> Tensor:
    return filled(tensor(mask).to("bool"), call.counts(source), False)


@rule("nonzero", selects=True)
def nonzero(call: Call) -> Tensor:
    mask = _mask(call, call.args[0], "self")
    if not mask.ndim:
        raise Unsupported("needs an input with at least one dimension.")
    return _places(call, mask, call.result.shape[:1])


@rule("where")
def where(call: Call) -> Any:
    if len(call.args) > 1:
        return as_it_is(call)
    places = _places(call, _mask(call, call.args[0], "condition"), call.result.shape)
    return list(ops.unbind(places, 1))


@rule("masked_select", selects=True)
def masked_select(call: Call) -> Tensor:
    x, mask = tensor(call.args[0]), _mask(call, call.args[1], "mask")
    shape = broadcast(x.shape, mask.shape)
    places = _places(call, mask.expand(shape).flatten(), call.result.shape)
    return ops.index_select(x.expand(shape).flatten(), 0, places[:, 0])


@rule("_local_scalar_dense", "item", selects=True)
def item(call: Call) -> Count:
    value = call.args[0].reshape(())
    if isinstance(call.result, torch.SymInt):
        call.ledger.note(call.result, value)
    return Count(value)


@rule("torchvision.nms", "trtdsl.batched_nms", selects=True)
def nms(call: Call) -> Tensor:
    """Where only the best few are read, as in `nms(...)[:100]`, only those need to be whole."""
    *lists, threshold = call.args
    boxes, scores, *labels = (tensor(x)[None] for x in lists)
    counts, rows = call.counts("scores"), bounds(scores.shape[1])[1]
    scores = filled(scores[0].to("float32"), counts, -math.inf)[None]
    read, stated = _rows_read(call.node), call.ledger.max_count or _CANDIDATES
    most = int(min(rows, read, stated, _CANDIDATES))
    kept = ops.nms(
        boxes.to("float32"),
        scores,
        threshold,
        labels=labels[0] if labels else None,
        score_threshold=-math.inf,
        max_count=most + (most < min(rows, read)),
        candidates=_CANDIDATES,
    )
    count = kept.counts[0]
    if most < min(rows, read):
        call.ledger.checks.append(count <= most)
    if rows > _CANDIDATES or call.ledger.max_count:
        call.ledger.checks.append(kept.complete[0])
    _note(call, call.result.shape, ops.minimum(count, most))
    return kept.indices[0, :most]


def _rows_read(node: Any) -> float:
    ends: list[Any] = []
    for user in node.users:
        if name_of(user.target) == "aten.slice":
            _, _, start, end = (*user.args, None, None, None)[:4]
            is_plain = all(isinstance(n, int) and n >= 0 for n in (start or 0, end))
            ends.append(end if is_plain else math.inf)
        elif name_of(user.target) != "aten.sym_size" or not _is_only_checked(user):
            ends.append(math.inf)
    return float(max(ends, default=math.inf))


def _is_only_checked(node: Any) -> bool:
    """The export asserts things of each new size."""
    is_used = node.op == "output" or is_torch_tensor(node.meta.get("val"))
    return not is_used and all(map(_is_only_checked, node.users))


def _usable(call: Call, index: Any, source: Any, length: Tensor | None) -> Any:
    """An index whose padding is in range, and which counts back from the last real entry."""
    if index is None or (length is None and not call.counts(source)):
        return index
    index = filled(tensor(index), call.counts(source), 0)
    return index if length is None else ops.where(index < 0, index + length, index)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype == "bool"


@rule("index", "_unsafe_index")
def index(call: Call) -> Any:
    lengths, has_mask = call.counts("self"), False
    indices: list[Any] = []
    for given, source in zip(call.args[1], call.source("indices"), strict=True):
        if _is_mask(given):
            if has_mask:
                raise Unsupported("takes one mask at a time. Index with each in turn.")
            known = call.ledger.counts_of(call.result)
            new = [size for dim, size in enumerate(call.result.shape) if dim not in known]
            if not any(map(depends_on_data, new)) and known:  # the export knows it for another's
                new = [call.result.shape[len(indices)]]
            indices += ops.unbind(_places(call, _mask(call, given, source), new), 1)
            has_mask = True
        else:
            indices.append(_usable(call, given, source, lengths.get(len(indices))))
    return call.run(indices=indices)


@rule("index_select", "gather", "embedding")
def gather(call: Call) -> Any:
    role = "indices" if call.name == "embedding" else "index"
    return call.run(**{role: _usable(call, call.given[role], role, None)})


@rule("index_put", "_unsafe_index_put")
def index_put(call: Call) -> Any:
    """An index's padding writes to a spare place after the end."""
    x, lengths = tensor(call.args[0]), call.counts("self")
    indices, spare = list(call.args[1]), None
    for dim, (given, source) in enumerate(zip(indices, call.source("indices"), strict=True)):
        if _is_mask(given):
            indices[dim] = _mask(call, given, source)
        elif spare is None and (counts := call.counts(source)):
            places = ops.where(given < 0, given + lengths.get(dim, x.shape[dim]), given)
            indices[dim], spare = filled(places, counts, x.shape[dim]), dim
        else:
            indices[dim] = _usable(call, given, source, lengths.get(dim))
    if spare is None:
        return call.run(indices=indices)
    return _without_spare(call.run(self=_with_spare(x, spare), indices=indices), spare)


@rule("scatter", "scatter_add", "scatter_reduce")
def scatter(call: Call) -> Any:
    x = tensor(call.args[0])
    dim = call.args[1] % x.ndim
    places = filled(tensor(call.args[2]), call.counts("index"), x.shape[dim])
    return _without_spare(call.run(self=_with_spare(x, dim), index=places), dim)


def _with_spare(x: Tensor, dim: int) -> Tensor:
    return ops.cat([x, sliced(x, dim, None, 1)], dim)


def _without_spare(x: Tensor, dim: int) -> Tensor:
    return sliced(x, dim, None, x.shape[dim] - 1)
