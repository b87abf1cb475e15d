"""From frames to a model's input: resizing, colours, normalisation and padding."""

import numpy as np

from trtdsl import kernels, ops
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape, minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.runtime.chain import Rows
from trtdsl.vision.recipe import Recipe

_LUMA = (0.299, 0.587, 0.114)


def prepared(frames: Tensor, recipe: Recipe, channels: int, fed: Shape, resizing: str) -> Tensor:
    """`resizing` is "letterbox", "stretch" or "square", the central one. `fed` takes in padding."""
    frame = frames.shape[1:3]
    canvas: Shape = tuple(recipe.size or frame)
    resizing = resizing if recipe.size else "none"
    inner, margins, weights = canvas, (0, 0), "plain"
    with scope("frames", precision="fp32"):
        x = frames
        if resizing == "letterbox":
            box = recipe.letterbox(frame)
            x, weights = box.apply(x), "fixed_point" if box.fit == "val" else weights
            inner, margins = tuple(map(box.inner, (0, 1))), (box.margin(0), box.margin(1))  # type: ignore[assignment]
        x = x.to("float32").permute(0, 3, 1, 2)
        if resizing == "square":
            x = ops.interpolate(_central_square(x), canvas, mode="bilinear", antialias=True)
            weights = "antialiased_square"
        elif resizing == "stretch":
            x = ops.interpolate(x, canvas, mode="bilinear")
        x = ops.flip(x, 1) if recipe.bgr else x
        x = (x * np.reshape(_LUMA, (3, 1, 1))).sum(1, keepdim=True) if channels == 1 else x
        x = recipe.normalised(x)
    with scope("frames"):
        if fed != canvas:
            x = ops.pad(x, [0, fed[1] - canvas[1], 0, fed[0] - canvas[0]])
        mean, std = (np.resize(np.array(v, float), 3) for v in (recipe.mean, recipe.std))
        scaling = float(recipe.fill), *(1 / (255 * std)).tolist(), *(-mean / std).tolist()
        fused: Tensor = ops.kernel(
            kernels.source("prepare", filter=weights, channels=channels, is_bgr=bool(recipe.bgr)),
            frames,
            plain=lambda _: x,
            scalars=(*frame, *fed, *canvas, *inner, *margins, *scaling),
            **kernels.over_pixels(x.shape[0], *fed),
        )
    return fused


def rows_read(frame: tuple[int, ...], recipe: Recipe, resizing: str) -> Rows | None:
    """Where `prepared` shrinks by a whole number, it reads the middle one or two of that many."""
    if not recipe.size or resizing == "square":
        return None
    inner = recipe.letterbox(frame).inner(0) if resizing == "letterbox" else recipe.size[0]
    step, rest = divmod(frame[0], int(inner))
    return None if rest or step < 3 else Rows((step - 1) // 2, 2 - step % 2, step)


def _central_square(x: Tensor) -> Tensor:
    side = minimum(*x.shape[2:])
    for dim in (2, 3):
        x = ops.index_select(x, dim, ops.arange(side) + (x.shape[dim] - side) // 2)
    return x
