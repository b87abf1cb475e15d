"""Tasks with a value for each pixel: a mask, or a new image."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from trtdsl import kernels, ops
from trtdsl.arrays import Array
from trtdsl.backend.nvrtc import C_TYPES
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.vision.results import Picture, Segmentation
from trtdsl.vision.tasks.task import Task, View


class Dense(Task):
    resizing = "stretch"
    name: ClassVar[str]
    """Of the output."""
    is_image: ClassVar[bool]

    @abstractmethod
    def finish(self, maps: Tensor, size: Shape) -> Tensor: ...

    def after(self, outputs: Mapping[str, Tensor], view: View) -> dict[str, Tensor]:
        first, *_ = outputs.values()
        times = max(round(view.scale), 1) if self.is_image else 1
        seen = tuple(self.recipe.size or view.frame)
        whole, wanted, size = (tuple(n * times for n in x) for x in (view.fed, seen, view.frame))
        y, is_stretched = first, False
        with scope("answer"):
            if times * 0.999 < view.scale < times:  # unpadded convolutions lose a border
                lost = [full - kept for full, kept in zip(whole, y.shape[2:], strict=True)]
                y = ops.pad(y, [m for n in lost[::-1] for m in (n // 2, n - n // 2)], "replicate")
            elif view.scale == times:
                whole = y.shape[2:]
            elif seen == view.fed:
                whole = wanted = y.shape[2:]
            else:
                y, is_stretched = _resized(y, whole), True
            y = y if y.shape[2:] == wanted else y[..., : wanted[0], : wanted[1]]
        answer = self.finish(y, size)
        ones = np.ones((1, int(y.shape[1]) if self.is_image else 3, 1, 1))
        shift = self.recipe.restored(0 * ones)
        scaling = (np.resize(x, 3).tolist() for x in (self.recipe.restored(ones) - shift, shift))
        forms = {"is_stretched": is_stretched, "is_image": self.is_image}
        sizes = *first.shape[1:], *whole, *wanted, *size
        fused = ops.kernel(
            kernels.source("dense", result=C_TYPES[answer.dtype], **forms),
            first,
            plain=lambda _: answer,
            scalars=(*sizes, float(self.recipe.threshold), *next(scaling), *next(scaling)),
            **kernels.over_pixels(first.shape[0], *size),
        )
        return {self.name: fused}


class Semantic(Dense):
    name, is_image = "mask", False

    def finish(self, maps: Tensor, size: Shape) -> Tensor:
        with scope("answer"):
            logits, classes = _resized(maps, size), int(maps.shape[1])
            labels = logits[:, 0] > self.recipe.threshold if classes == 1 else logits.argmax(1)
            return labels.to("uint8" if classes <= 256 else "int32")

    def result(self, arrays: Mapping[str, Array], image: Any) -> Segmentation:
        return Segmentation(image, arrays["mask"], self.recipe.names)


class NewImage(Dense):
    name, is_image = "pixels", True

    def finish(self, maps: Tensor, size: Shape) -> Tensor:
        with scope("answer", precision="fp32"):
            pixels = ops.round(ops.clamp(self.recipe.restored(_resized(maps, size)), 0, 255))
            return pixels.permute(0, 2, 3, 1).to("uint8")

    def result(self, arrays: Mapping[str, Array], image: Any) -> Picture:
        pixels = arrays["pixels"]
        return Picture(image, pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _resized(x: Tensor, size: Shape) -> Tensor:
    return x if x.shape[2:] == size else ops.interpolate(x, size, mode="bilinear")
