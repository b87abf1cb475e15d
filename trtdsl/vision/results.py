"""What a Predictor returns."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.vision import drawing
from trtdsl.vision.annotations import coco_entry, run_lengths, yolo_line
from trtdsl.vision.original import OfImage, original_of

if TYPE_CHECKING:
    from PIL.Image import Image


def name_of(label: int, names: Sequence[str]) -> str:
    return names[label] if label < len(names) else str(label)


@dataclass(frozen=True, eq=False)
class Segmentation(OfImage):
    image: Array = field(repr=False)
    mask: Array = field(repr=False)
    """The label of each pixel, at the image's size."""
    names: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """The share of the image that each class covers, fit for JSON."""
        shares = np.bincount(self.mask.ravel()) / self.mask.size
        return {
            "classes": [_entry(int(n), self.names, share=shares[n]) for n in np.flatnonzero(shares)]
        }

    def label_image(self) -> Image:
        """The mask as a grey image, to save as a PNG. It has 16 bits for over 256 classes."""
        return _grey(self.mask)

    def draw(self) -> Image:
        return drawing.tinted(self.image, self.mask)


@dataclass(frozen=True, eq=False)
class Picture(OfImage):
    """The new image that a denoiser or an enlarger made."""

    image: Array = field(repr=False)
    pixels: Array = field(repr=False)
    """In uint8: RGB, or (height, width) from a model of one channel."""

    def to_dict(self) -> dict[str, Any]:
        """The new image's size, fit for JSON."""
        return {"result": {"width": self.pixels.shape[1], "height": self.pixels.shape[0]}}

    def draw(self) -> Image:
        from PIL import Image

        return Image.fromarray(self.pixels)


@dataclass(frozen=True, eq=False)
class Classification(OfImage):
    image: Array = field(repr=False)
    scores: Array = field(repr=False)
    """The probability of each class."""
    names: Sequence[str] = ()

    @property
    def label(self) -> int:
        return int(self.scores.argmax())

    @property
    def name(self) -> str:
        return name_of(self.label, self.names)

    def to_dict(self) -> dict[str, Any]:
        """The five likeliest classes, fit for JSON."""
        best = np.argsort(-self.scores)[:5]
        return {"classes": [_entry(int(n), self.names, score=self.scores[n]) for n in best]}

    def draw(self) -> Image:
        canvas = drawing.Canvas(self.image)
        canvas.caption((0, 0), f"{self.name} {self.scores.max():.2f}", self.label)
        return canvas.picture


@dataclass(frozen=True, eq=False)
class Detection:
    """One object, in the image's pixels."""

    label: int
    name: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, before the box is turned by `angle` about its centre."""
    angle: float | None = None
    """In radians, clockwise on the screen."""
    keypoints: Array | None = field(default=None, repr=False)
    """A row of x, y and, if the model gives it, visibility for each point."""
    mask: Array | None = field(default=None, repr=False)
    """Whether each pixel of the image belongs to the object."""

    @property
    def corners(self) -> Array:
        """(4, 2): the box's corners, turned."""
        left, top, right, bottom = self.box
        points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        cos, sin = math.cos(self.angle or 0), math.sin(self.angle or 0)
        return np.asarray((points - points.mean(0)) @ [[cos, sin], [-sin, cos]] + points.mean(0))

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "label": self.label,
            "name": self.name,
            "score": round(self.score, 4),
        }
        entry["box"] = [round(side, 2) for side in self.box]
        if self.angle is not None:
            entry["angle"] = round(self.angle, 4)
        if self.keypoints is not None:
            entry["keypoints"] = self.keypoints.astype(float).round(3).tolist()
        if self.mask is not None:
            entry["mask"] = run_lengths(self.mask)
        return entry


@dataclass(frozen=True, eq=False)
class Columns:
    """Objects as arrays. Making a Detection of each takes longer than finding them does."""

    labels: Array
    scores: Array
    boxes: Array
    names: Sequence[str] = ()
    more: Mapping[str, Sequence[Any] | Array] = field(default_factory=dict)
    """By the names of Detection's other fields."""

    @functools.cached_property
    def objects(self) -> tuple[Detection, ...]:
        labels = self.labels.tolist()
        return tuple(
            map(
                Detection,
                labels,
                [name_of(label, self.names) for label in labels],
                self.scores.tolist(),
                map(tuple, self.boxes.tolist()),
                *(self.more.get(name, repeat(None)) for name in ("angle", "keypoints", "mask")),
            )
        )


class _OfObjects(OfImage):
    """Its field `objects` is given as a tuple or as Columns."""

    @property
    def objects(self) -> tuple[Detection, ...]:
        given = vars(self)["objects"]
        return given.objects if isinstance(given, Columns) else given

    @objects.setter
    def objects(self, given: tuple[Detection, ...]) -> None:
        vars(self)["objects"] = given


def columns_of(result: Detections) -> Columns:
    """Its labels, scores and boxes."""
    if isinstance(given := vars(result)["objects"], Columns):
        return given
    labels, scores = np.array([x.label for x in given], int), np.array([x.score for x in given])
    return Columns(labels, scores, np.reshape([x.box for x in given], (-1, 4)))


@dataclass(frozen=True, eq=False)
class Detections(_OfObjects):
    """The objects in an image, best first. It is a sequence of Detection."""

    image: Array = field(repr=False)
    objects: tuple[Detection, ...] = field()
    complete: bool = field(default=True, repr=False)
    """False if weaker objects may be missing, as too many boxes passed the score threshold."""

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[Detection]:
        return iter(self.objects)

    def __getitem__(self, index: int) -> Detection:
        return self.objects[index]

    def to_dict(self) -> dict[str, Any]:
        return {"objects": [item.to_dict() for item in self]}

    def to_yolo(self) -> str:
        """The content of a YOLO label file."""
        height, width = original_of(self).size
        return "".join(f"{yolo_line(item, width, height)}\n" for item in self)

    def to_coco(self, image_id: int = 1) -> list[dict[str, Any]]:
        """COCO's results, fit for JSON. `category_id` is the label."""
        return [coco_entry(item, image_id) for item in self]

    def label_image(self) -> Image:
        """The masks as a grey image of each label plus one, with the best object on top."""
        is_deep = any(item.label >= 255 for item in self)
        labels = np.zeros(original_of(self).size, np.uint16 if is_deep else np.uint8)
        for item in self.objects[::-1]:
            if item.mask is None:
                raise TrtDslError("These objects have no masks. Use a segmentation model.")
            labels[item.mask] = item.label + 1
        return _grey(labels)

    def draw(self) -> Image:
        canvas = drawing.Canvas(self.image)
        for item in self.objects[::-1]:
            if item.mask is not None:
                canvas.tint(item.mask, item.label)
            canvas.outline(item.corners, item.label)
            for x, y, *seen in () if item.keypoints is None else item.keypoints:
                if min(seen, default=1) > 0.5:
                    canvas.dot(x, y, item.label)
            canvas.caption(item.corners.min(0), f"{item.name} {item.score:.2f}", item.label)
        return canvas.picture


Result: TypeAlias = Segmentation | Classification | Detections | Picture


def _grey(labels: Array) -> Image:
    from PIL import Image

    return Image.fromarray(labels.astype("uint16") if labels.itemsize > 1 else labels)


def _entry(label: int, names: Sequence[str], **figures: float) -> dict[str, Any]:
    rounded = {name: round(float(value), 4) for name, value in figures.items()}
    return {"label": label, "name": name_of(label, names), **rounded}
