"""Recipe: how a model's input is made from a frame, and what is to be made of its output."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.errors import TrtDslError, check_choice, listing
from trtdsl.graph.conditions import require
from trtdsl.graph.size import Size
from trtdsl.names import class_names
from trtdsl.ops.arguments import check_ints, per_axis
from trtdsl.vision.depth import check_bits
from trtdsl.vision.letterbox import Letterbox

TASKS = ("semantic", "detect", "segment", "pose", "obb", "classify", "image")
_SWITCHES = ("bgr", "by_class", "multi_label", "nms_plugin", "softmax")
_MAX_SIDE = 16384


@dataclass(frozen=True)
class Recipe:
    """Its fields are also the keys of a network's metadata, so none may be renamed."""

    task: str = "semantic"
    head: str | None = None
    """The form of a detector's output: "anchors", "cells", "end2end" or "retinanet"."""
    classes: int = 0
    kpt_shape: Sequence[int] = (17, 3)
    names: Sequence[str] = ()
    size: Sequence[int] | None = None
    """The height and width that the model sees. None for the frame's own."""
    stride: int = 1
    """What a detector's sizes must be multiples of, or what an engine's tiles are padded to."""
    fit: str = "trimmed"
    """How a detector's frame gets to `size`: "letterbox", "trimmed", "val" or "stretch"."""
    fill: float = 114.0
    """The grey of a letterbox, from 0 to 255."""
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False
    threshold: float = 0.0
    """Where a model with one output channel divides its two classes."""
    score_threshold: float = 0.25
    iou_threshold: float | None = None
    max_count: int = 300
    candidates: int = 1024
    by_class: bool = True
    multi_label: bool = False
    """Whether a box is a candidate for each of its classes, and not only for the best."""
    nms_plugin: bool = False
    softmax: bool | None = None
    """Whether a classifier's output needs one."""
    bits: int | None = None
    """How many bits of a 16-bit image are in use."""

    @staticmethod
    def of(
        metadata: Mapping[str, Any],
        shape: Sequence[Any],
        options: Mapping[str, Any],
    ) -> Recipe:
        """`shape` is that of the model's input. Options win over the metadata."""
        check_options(options)
        if len(shape) != 4 or shape[1] not in (1, 3):
            raise TrtDslError(
                f"Frames need a model that takes (n, 1 or 3, h, w), or the channels last, not "
                f"{tuple(shape)}. Prepare the data yourself, and call the engine or "
                "trtdsl.vision.run_tiled."
            )
        given = {name: value for name, value in options.items() if value is not None}
        values = {name: metadata[name] for name in _FIELDS if name in metadata} | given
        if all(isinstance(size, int) and size > 0 for size in shape[2:]) and "size" not in given:
            values["size"] = shape[2:]
        for name, count in (("size", 2), ("mean", shape[1]), ("std", shape[1]), ("kpt_shape", 2)):
            if values.get(name) is not None:
                values[name] = per_axis(values[name], count)
                require(len(values[name]) == count, f"{name} must be one number, or {count}.")
        values["names"] = class_names(() if values.get("names") is None else values["names"])
        recipe = Recipe(**values)
        recipe._check(given)
        return recipe

    def with_options(self, options: Mapping[str, Any]) -> Recipe:
        recipe = dataclasses.replace(self, **options)
        recipe._check(options)
        return recipe

    def _check(self, given: Mapping[str, Any]) -> None:
        check_choice("The model's task", self.task, TASKS)
        check_choice("fit", self.fit, ("trimmed", "letterbox", "val", "stretch"))
        require(_is_number(self.fill) and 0 <= self.fill <= 255, "fill must be 0 to 255.")
        if self.head is not None:
            check_choice("head", self.head, ("anchors", "cells", "end2end", "retinanet"))
        if self.size is not None:
            check_ints("size", self.size, 2, 1)
            require(max(self.size) <= _MAX_SIDE, f"size must be at most {_MAX_SIDE:,}.")
        check_ints("kpt_shape", self.kpt_shape, 2, 1)
        for name, least in (("classes", 0), ("stride", 1), ("max_count", 1), ("candidates", 1)):
            fits = (
                isinstance(value := getattr(self, name), numbers.Integral) and int(value) >= least
            )
            require(fits, f"{name} must be a whole number of at least {least}, not {value!r}.")
        for name in _SWITCHES:
            value = getattr(self, name)
            is_switch = value is None or (np.isscalar(value) and value in (0, 1))
            require(is_switch, f"{name} must be True or False, not {value!r}.")
        for name in ("score_threshold", "iou_threshold"):
            value = getattr(self, name)
            require(
                value is None or (_is_number(value) and 0 <= value <= 1), f"{name} must be 0 to 1."
            )
        require(_is_number(self.threshold), f"threshold must be a number, not {self.threshold!r}.")
        are_numbers = all(map(_is_number, (*self.mean, *self.std)))
        require(are_numbers and 0 not in self.std, "mean and std must be numbers, and std not 0.")
        check_bits(self.bits)
        require(self.task != "obb" or self.fit != "stretch", "Rotated boxes can't be stretched.")
        if self.head == "retinanet" and (fixed := given.keys() - {"bgr", "names", "bits"}):
            raise TrtDslError(
                f"This detector resizes and suppresses by itself, so has no "
                f"{listing(sorted(fixed))} here. Give its settings to models.fpn, or with --set."
            )

    @property
    def is_dense(self) -> bool:
        """Whether the answer has a value for each pixel."""
        return self.task in ("semantic", "image")

    @property
    def preprocessing(self) -> str:
        if self.head == "retinanet":
            return "values from 0 to 1, which the model resizes and normalises"
        how = "stretched" if self.is_dense or self.fit == "stretch" else "letterboxed"
        how = "the central square resized" if self.task == "classify" else how
        size = f"{how} to {self.size[0]}x{self.size[1]}" if self.size else "the image's own size"
        mean, std = (
            ",".join(f"{x:g}" for x in (values if len(set(values)) > 1 else values[:1]))
            for values in (self.mean, self.std)
        )
        scaling = (
            "with no mean or std" if (mean, std) == ("0", "1") else f"then mean={mean} std={std}"
        )
        return f"{'BGR frames, ' * bool(self.bgr)}{size}, values from 0 to 1, {scaling}"

    def letterbox(self, frame: Sequence[Size]) -> Letterbox:
        """For a detector's frames of this height and width."""
        if self.size is None:
            raise TrtDslError("Give size, the height and width that the detector is to see.")
        canvas = self.size[0], self.size[1]
        return Letterbox((frame[0], frame[1]), canvas, self.fit, self.fill)

    def normalised(self, pixels: Any) -> Any:
        """(n, c, h, w) from 0 to 255, as an array or a Tensor, in the model's units."""
        mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (self.mean, self.std))
        scaled = pixels * (1 / (255 * std))
        return scaled - mean / std if mean.any() else scaled

    def restored(self, values: Any) -> Any:
        """The reverse of `normalised`."""
        mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (self.mean, self.std))
        if values.shape[1] < max(len(mean), len(std)):
            mean, std = mean.mean(0, keepdims=True), std.mean(0, keepdims=True)
        return values * (255 * std) + 255 * mean


_FIELDS = [field.name for field in dataclasses.fields(Recipe)]


def check_options(names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in _FIELDS]:
        raise TrtDslError(f"There is no option {listing(unknown)}, only {listing(_FIELDS, 20)}.")


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and bool(abs(value) < 1e38)
