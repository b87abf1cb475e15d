"""The layers of a checkpoint, told apart by the shapes of their tensors alone."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtdsl.weights import Weights
from trtdsl.weights.store import fresh_copy
from trtdsl.weights.wrappers import is_for_training

_KEYS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_STAGES = [
    re.compile(r"enc|enc(od|block|conv).*|down.*|contract.*|stem"),
    re.compile(r"bottleneck|bottom|bridge|cent(er|re)|mid|middle"),
    re.compile(r"dec|dec(od|block|onv).*|up|up(s|conv|block).*|expan.*"),
]
DECODER = len(_STAGES) - 1


@dataclass(frozen=True)
class Conv:
    """One way to read a weight. Without a bias, it doesn't show whether it is transposed."""

    name: str
    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    form: Literal["plain", "transposed", "depthwise"]
    may_transpose: bool = False

    @property
    def is_even(self) -> bool:
        """Such a kernel nearly always changes the resolution."""
        return any(size % 2 == 0 for size in self.kernel)

    @property
    def is_pointwise(self) -> bool:
        return max(self.kernel) == 1


@dataclass(frozen=True)
class Inventory:
    convs: dict[str, tuple[Conv, ...]]
    """The readings of each convolution, the likeliest first."""
    norms: dict[str, int]
    """The channels of each."""
    prelus: dict[str, int | None]
    order: list[str]
    """All of those, as the model declares them, or sorted if the file has lost that order."""
    is_sorted: bool
    aliases: list[str]
    """Second names of layers that the model holds twice."""
    others: list[str]
    """The keys that belong to none of those."""


def inventory(w: Weights) -> Inventory:
    w = fresh_copy(w)  # so that looking at a tensor doesn't count as using it
    keys = [key for key in w if not is_for_training(key, {})]
    owners = list(dict.fromkeys(key.rpartition(".")[0] for key in keys))
    convs, norms, prelus = {}, dict[str, int](), dict[str, int]()
    for name in filter(None, owners):
        shapes = {key: w[f"{name}.{key}"].shape for key in _KEYS if f"{name}.{key}" in w}
        shape = shapes.get("weight", shapes.get("running_mean", ()))
        if 3 <= len(shape) <= 5:
            convs[name] = _readings(w / name, name, shape, shapes.get("bias"))
        elif len(shape) == 1:
            (prelus if list(shapes) == ["weight"] else norms)[name] = shape[0]
    convs = {name: readings for name, readings in convs.items() if readings}
    if sum(conv.form == "depthwise" for readings in convs.values() for conv in readings) > 1:
        convs = {name: _depthwise_first(readings) for name, readings in convs.items()}
    known = convs | norms | prelus
    others = [k for k in keys if k.rpartition(".")[0] not in known or k.split(".")[-1] not in _KEYS]
    aliases = _aliases(w, list(convs))
    aliases += _aliases(w, [*norms, *prelus]) if aliases else []
    order = [name for name in owners if name in known and name not in aliases]
    is_sorted = order == sorted(order, key=lambda name: f"{name}.")
    return Inventory(
        {name: readings for name, readings in convs.items() if name not in aliases},
        {name: width for name, width in norms.items() if name not in aliases},
        {
            name: width if width > 1 else None
            for name, width in prelus.items()
            if name not in aliases
        },
        sorted(order, key=natural) if is_sorted else order,
        is_sorted,
        aliases,
        others,
    )


@functools.lru_cache(4096)
def tokens(name: str) -> tuple[int | str, ...]:
    """The words and numbers of a name, which show its place even where nothing is nested."""
    found = re.findall(r"\d{1,9}|[A-Z]?[a-z]+|[^\W\d_]+", name)
    return tuple(int(token) if token.isdecimal() else token.lower() for token in found)


def natural(name: str) -> list[tuple[bool, int | str]]:
    return [(isinstance(token, str), token) for token in tokens(name)]


def role_of(name: str) -> str:
    """What the same layer of another block has in common with this one."""
    return re.sub(r"\d+", "", name)


@functools.lru_cache(4096)
def stage_of(name: str) -> int | None:
    """The encoder, the bottleneck or the decoder, by the first word that names one."""
    words = (token for token in tokens(name) if isinstance(token, str))
    found = (i for word in words for i, stage in enumerate(_STAGES) if stage.fullmatch(word))
    return next(found, None)


def shared_modules(a: str, b: str) -> int:
    return _shared(tuple(a.split(".")[:-1]), tuple(b.split(".")[:-1]))


def closeness(a: str, b: str) -> tuple[int, int]:
    """How many modules hold both layers, and how many words and numbers start both names."""
    return shared_modules(a, b), _shared(tokens(a), tokens(b))


def likeness(a: str, b: str) -> int:
    """How much the names have in common, in any place: `conv2` is more like `bn2` than `bn1`."""
    first, second = tokens(a), tokens(b)
    numbers = [[token for token in each if isinstance(token, int)] for each in (first, second)]
    words = {token for token in first if isinstance(token, str)}
    starts = [x for x in words if any(str(y).startswith(x) or str(y).endswith(x) for y in second)]
    return 3 * (numbers[0] == numbers[1]) + _shared(*map(tuple, numbers)) + len(starts)


def _shared(a: tuple[object, ...], b: tuple[object, ...]) -> int:
    pairs = list(zip(a, b, strict=False))
    return next((index for index, (x, y) in enumerate(pairs) if x != y), len(pairs))


def _readings(
    w: Weights, name: str, shape: tuple[int, ...], bias: tuple[int, ...] | None
) -> tuple[Conv, ...]:
    first, second, kernel = shape[0], shape[1], shape[2:]
    is_transposed = "Transpose" in w.module.kind if w.module else None
    found = []
    if bias in (None, (first,)) and not is_transposed:
        is_either = first == second and is_transposed is None and max(kernel) > 1
        found.append(Conv(name, second, first, kernel, "plain", is_either))
        if second == 1 < first and max(kernel) > 1:
            found.append(Conv(name, first, first, kernel, "depthwise"))
    may_transpose = first != second and max(kernel) > 1 if is_transposed is None else is_transposed
    if bias in (None, (second,)) and (may_transpose or not found):
        found.append(Conv(name, first, second, kernel, "transposed", True))
    return tuple(found) if bias is None or bias[:1] in [(c.outputs,) for c in found] else ()


def _depthwise_first(readings: tuple[Conv, ...]) -> tuple[Conv, ...]:
    """Only a first convolution can have one input channel, so several such are depthwise."""
    return tuple(sorted(readings, key=lambda conv: conv.form != "depthwise"))


def _aliases(w: Weights, names: list[str]) -> list[str]:
    """Of two names for one layer, that in a Sequential is kept, as it tells the order."""
    kept: dict[bytes, str] = {}
    for name in sorted(names, key=lambda name: not name.split(".")[-1].isdecimal()):
        arrays = [w[f"{name}.{key}"] for key in _KEYS if f"{name}.{key}" in w]
        samples = [np.ravel(x)[:: 1 + x.size // 256] for x in arrays]
        is_trained = any(len(np.unique(sample)) > 1 for sample in samples)
        mark = str([x.shape for x in arrays]).encode() + b"".join(x.tobytes() for x in samples)
        kept.setdefault(mark if is_trained else name.encode(), name)
    return [name for name in names if name not in kept.values()]
