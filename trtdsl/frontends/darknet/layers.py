"""Darknet's layers in the DSL."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import listing
from trtdsl.frontends.darknet.cfg import Section
from trtdsl.graph.scope import Scope, Source, entering, scope
from trtdsl.graph.tensor import Tensor

Take: TypeAlias = Callable[[str, tuple[int, ...]], Array]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: ops.leaky_relu(x, 0.1),
    "relu": ops.relu,
    "mish": ops.mish,
    "swish": ops.silu,
    "logistic": ops.sigmoid,
}
_NOT_READ = [
    *("antialiasing", "binary", "bin_output", "xnor", "flipped", "coordconv", "share_index"),
    *("sway", "rotate", "stretch", "stretch_sway", "maxpool_depth", "weights_type"),
    *("dontload", "dontloadscales", "numload", "embedding_layer", "map"),
]
"""Options that change a layer's result. Any others that go unused serve only training."""


class Trace:
    """A run through the sections. `take(key, shape)` gives the weights, in their file's order."""

    def __init__(self, sections: Sequence[Section], take: Take, eps: float) -> None:
        self._sections, self._take, self._eps = sections, take, eps
        self._results: list[Tensor] = []

    def run(self, x: Tensor) -> dict[str, tuple[Section, Tensor]]:
        """By the layer's name, each [yolo] section with the map that it decodes."""
        kinds: dict[str, Callable[[Section, Tensor], Tensor]] = {
            "convolutional": self._convolutional,
            "route": self._route,
            "shortcut": self._shortcut,
            "maxpool": _maxpool,
            "upsample": _upsample,
            "dropout": lambda _, x: x,
            "yolo": lambda _, x: x,
        }
        heads = {}
        for index, section in enumerate(self._sections):
            if section.kind not in kinds:
                raise section.error(f"trtdsl reads only the layers {listing(list(kinds), 10)}.")
            for key in _NOT_READ:
                is_off = section.text(key) in ("0", "none") and key != "share_index"
                if key in section.options and not is_off:
                    raise section.error(f"trtdsl doesn't read models that have {key}.")
            with at(section, name := f"layer{index}"):
                self._results.append(x := kinds[section.kind](section, x))
            if section.kind == "yolo":
                heads[name] = section, x
        return heads

    def _convolutional(self, section: Section, x: Tensor) -> Tensor:
        filters, size, groups = map(section.count, ("filters", "size", "groups"))
        dilation = section.count("dilation") if size > 1 else 1
        padding = size // 2 if section.flag("pad") else section.count("padding", 0, 0)
        name, norm, bias = f"layer{len(self._results)}", [], None
        if section.flag("batch_normalize") or section.flag("cbn"):
            parts = "bias", "weight", "running_mean", "running_var"
            norm = [self._take(f"{name}.bn.{part}", (filters,)) for part in parts]
        else:
            bias = self._take(f"{name}.conv.bias", (filters,))
        weight = self._take(f"{name}.conv.weight", (filters, int(x.shape[1]) // groups, size, size))
        x = ops.conv2d(x, weight, bias, _strides(section), padding * dilation, dilation, groups)
        if norm:
            shift, scale, mean, variance = norm
            x = ops.batch_norm(x, mean, variance, scale, shift, eps=self._eps)
        return _activated(section, x, "logistic")

    def _route(self, section: Section, _: Tensor) -> Tensor:
        groups, group = section.count("groups"), section.count("group_id", 0, 0)
        parts = []
        for x in self._earlier(section, "layers"):
            width, left_over = divmod(int(x.shape[1]), groups)
            if left_over or group >= groups:
                raise section.error(f"{x.shape[1]} channels have no group {group} of {groups}.")
            parts.append(x[:, group * width : (group + 1) * width] if groups > 1 else x)
        return ops.cat(parts, 1) if len(parts) > 1 else parts[0]

    def _shortcut(self, section: Section, x: Tensor) -> Tensor:
        """The result has the channels of the layer before, whatever the others have."""
        for other in self._earlier(section, "from"):
            if other.shape[2:] != x.shape[2:]:
                raise section.error("It adds maps of different sizes. Check from, and the strides.")
            lacking = int(x.shape[1]) - int(other.shape[1])
            if lacking > 0:
                x = ops.cat([x[:, :-lacking] + other, x[:, -lacking:]], 1)
            else:
                x = x + (other[:, :lacking] if lacking else other)
        return _activated(section, x, "linear")

    def _earlier(self, section: Section, key: str) -> list[Tensor]:
        count = len(self._results)
        for index in (indices := section.ints(key)):
            if not -count <= index < count or self._sections[:count][index].kind == "yolo":
                raise section.error(f"{key} has {index}, which is no map before layer {count}.")
        return [self._results[index] for index in indices]


def decode(section: Section, x: Tensor, stride: int) -> Tensor:
    """(n, anchors × cells, 5 + classes): centre and size in pixels, objectness, and classes."""
    anchors, width = _anchors(section), 5 + section.count("classes", 20)
    if x.shape[1] != len(anchors) * width:
        raise section.error(
            f"Its {len(anchors)} anchors and {width - 5} classes need filters="
            f"{len(anchors) * width} in the layer before, not {x.shape[1]}."
        )
    spread, columns = section.number("scale_x_y", 1), x.shape[3]
    with scope(precision="fp32"):
        cells = ops.arange(x.shape[2] * columns)
        centres = ops.stack([cells % columns, cells // columns], 1) + 0.5
        x = x.reshape(x.shape[0], len(anchors), width, -1).transpose(2, 3)
        if section.flag("new_coords"):  # the layer before has applied the sigmoid
            y, sizes = x, x[..., 2:4] * x[..., 2:4] * (4 * anchors)
        else:
            y, sizes = x.sigmoid(), ops.exp(x[..., 2:4]) * anchors
        places = ((y[..., :2] - 0.5) * spread + centres) * stride
        return ops.cat([places, sizes, y[..., 4:]], 3).flatten(1, 2)


def at(section: Section, name: str) -> AbstractContextManager[None]:
    """A scope whose layers, and their errors, point at the section's line."""
    return entering(Scope(name, None, Source(str(section.path), section.line, f"[{section.kind}]")))


def _anchors(section: Section) -> Array:
    sizes = section.floats("anchors")
    mask = section.ints("mask") if "mask" in section.options else range(section.count("num"))
    if len(sizes) % 2 or not all(0 <= index < len(sizes) // 2 for index in mask):
        raise section.error("Give anchors a width and a height for each number in mask.")
    return np.array(sizes, np.float32).reshape(-1, 1, 2)[list(mask)]


def _maxpool(section: Section, x: Tensor) -> Tensor:
    """Its padding is the total of both ends, and any odd pixel of that comes after the map."""
    size, strides = section.count("size", section.count("stride")), _strides(section)
    padding = section.count("padding", size - 1, 0)
    rests = [(n + padding - size) % step for n, step in zip(x.shape[2:], strides, strict=True)]
    if padding % 2 and not all(isinstance(rest, int) and rest for rest in rests):
        x = ops.pad(x, (0, 1, 0, 1), "replicate")  # which changes no maximum
    pooled: Tensor = ops.max_pool2d(x, size, strides, padding // 2)
    return pooled


def _upsample(section: Section, x: Tensor) -> Tensor:
    x = ops.interpolate(x, scale_factor=section.count("stride", 2), mode="nearest")
    return x if (scale := section.number("scale", 1)) == 1 else x * scale


def _strides(section: Section) -> tuple[int, int]:
    both = section.count("stride")
    return section.count("stride_y", both), section.count("stride_x", both)


def _activated(section: Section, x: Tensor, default: str) -> Tensor:
    if (name := section.text("activation", default)) not in _ACTIVATIONS:
        raise section.error(
            f"The activation {name[:60]!r} is none of {listing(list(_ACTIVATIONS))}."
        )
    return _ACTIVATIONS[name](x)
